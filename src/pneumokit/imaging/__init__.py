"""Files to upright grey pixels, and those pixels to a network's input."""
