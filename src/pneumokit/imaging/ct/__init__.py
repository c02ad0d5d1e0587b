"""CT stacks from any format, and the NIfTI and NRRD readers."""
