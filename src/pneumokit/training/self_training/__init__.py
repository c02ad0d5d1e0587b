"""Learning from unlabelled films by pseudo-labels."""
