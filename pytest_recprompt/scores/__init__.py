"""Rows of results, metrics and accepted scores, and their files. Private."""
