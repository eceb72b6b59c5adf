"""The readers of formats that may hold any bands. What they give depends on the options, so they take a `Decoding`."""
