"""Statistical tests, on arrays of users' scores."""
