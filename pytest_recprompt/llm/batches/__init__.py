"""The providers' batch APIs. Every module here but `support` imports litellm."""
