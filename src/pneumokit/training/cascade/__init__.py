"""The cascade forest: its estimator, its scanning, and its place in a model file."""
