"""A ranker's HTTP requests and responses, as recorded calls."""
