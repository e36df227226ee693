"""Paired tests, the mixed model and the verdicts of gates. Private."""
