"""Gives readers a second table, which only ever gets states of a copy that passed their check."""
