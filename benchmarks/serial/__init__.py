"""The `serial` suite, and the program that it samples."""
