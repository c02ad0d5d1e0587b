"""The audit, and each fault that it looks for."""
