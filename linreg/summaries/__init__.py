"""Mergeable statistics of the rows, made in one pass and cached per file."""
