"""Delta Lake tables, in a folder or an object store."""
