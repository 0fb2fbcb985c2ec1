"""Checks, and the runner that records their results."""
