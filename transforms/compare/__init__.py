"""Compares images: copies, shifts and different scenes."""
