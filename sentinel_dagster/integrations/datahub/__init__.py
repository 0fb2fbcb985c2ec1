"""Keeps the ledger and the catalog in step. The client itself is in `catalog`."""
