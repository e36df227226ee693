"""These modules make a problem for each user, by the paper's protocol (section 3.1)."""
