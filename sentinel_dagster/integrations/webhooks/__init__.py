"""Signed HTTP messages: quality events in, and hold notices out."""
