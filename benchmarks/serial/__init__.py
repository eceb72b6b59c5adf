"""The `serial` suite: what cannot run in parallel, and how the loader shares the GIL."""
