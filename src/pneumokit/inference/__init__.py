"""The model file, the gate, prediction and heat maps."""
