"""Estimating what recording would buy, without calling a model."""
