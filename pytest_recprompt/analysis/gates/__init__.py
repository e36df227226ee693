"""Judging a gate's claim."""
