"""Grad-CAM and its pictures."""
