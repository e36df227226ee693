"""Sampling datasets from raw logs. Private."""
