"""Files to images and volumes, and those to a network's input."""
