"""The readers of formats that may hold bands, floats or sensor data. Their functions also take the `Decoding`."""
