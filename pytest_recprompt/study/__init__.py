"""A study, its gates and its result. Private."""
