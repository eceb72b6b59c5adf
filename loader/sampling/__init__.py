"""Decides what each sample shows, without reading a pixel."""
