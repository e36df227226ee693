"""Rankers, and the recording of their HTTP traffic."""
