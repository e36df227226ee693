"""Recording through the providers' batch APIs."""
