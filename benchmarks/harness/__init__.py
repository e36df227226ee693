"""What the parts share: generated inputs, simulated models and measured runs."""
