"""The providers' batch APIs. Only `support` and `errors` do not import litellm."""
