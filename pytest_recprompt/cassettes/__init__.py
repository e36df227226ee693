"""Recordings of model calls and of HTTP requests. Private."""
