"""Replaying, recording and planning cells. Private."""
