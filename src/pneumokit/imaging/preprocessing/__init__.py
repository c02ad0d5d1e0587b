"""A scan to a network's input."""
