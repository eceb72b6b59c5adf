"""The dataset on disk: its shards, indexes and manifest, and the code that writes and reads them."""
