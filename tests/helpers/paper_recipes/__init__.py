"""docs/papers.md as a reader follows it, and plain versions of its recipes."""
