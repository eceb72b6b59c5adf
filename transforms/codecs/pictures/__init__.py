"""The readers of formats that hold grey or colour pictures, perhaps with alpha."""
