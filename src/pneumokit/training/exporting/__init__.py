"""From trained weights to a model file."""
