"""Files wherever they are, what each one is, and which belong together."""
