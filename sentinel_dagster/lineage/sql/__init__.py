"""Reads a query, and finds what each of its columns, and its set of rows, depends on.

sqlglot parses. Its own lineage follows the select list only, and its optimizer needs every table's columns.
"""
