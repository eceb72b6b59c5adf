"""The degradations that the loader applies to crops."""
