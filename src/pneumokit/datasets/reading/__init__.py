"""Folders and tables as cases."""
