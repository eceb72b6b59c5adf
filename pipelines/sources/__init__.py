"""The kinds of SOURCE that a build can read."""
