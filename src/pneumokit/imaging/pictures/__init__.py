"""Pixels without a medical header."""
