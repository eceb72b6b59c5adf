"""Reads the members of zip files, tar files and LMDB databases as if they were files."""
