"""The sources of the recipe video."""
