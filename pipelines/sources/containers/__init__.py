"""Sources in which one file holds many images: Parquet tables, arrays, and files with pages."""
