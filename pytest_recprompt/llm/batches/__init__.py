"""The providers' batch APIs. Only `support` is light: the other modules import litellm."""
