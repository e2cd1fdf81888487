"""Explains a drain that does not end, whoever began it."""
