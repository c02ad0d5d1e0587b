"""Folders and tables to cases; splits, the pixel cache and the audit."""
