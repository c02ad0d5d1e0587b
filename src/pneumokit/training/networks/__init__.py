"""The parts that a recipe's network is built from."""
