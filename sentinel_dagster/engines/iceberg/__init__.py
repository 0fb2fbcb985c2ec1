"""Iceberg tables. pyiceberg reads the metadata, and the workspace the files."""
