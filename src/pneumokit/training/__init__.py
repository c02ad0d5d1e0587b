"""Recipes, networks and the training loop. The only folder that imports PyTorch."""
