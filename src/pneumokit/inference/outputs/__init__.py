"""The kinds of output that a model can have, each from its training targets to its result."""
