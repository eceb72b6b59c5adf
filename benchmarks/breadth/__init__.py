"""Every recipe, encoding, interface, style and kind of SOURCE, and `evaluate` and `convert`, to find the worst."""
