"""Reading answers, metrics and the run of one cell. Private."""
