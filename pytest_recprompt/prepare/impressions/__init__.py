"""These modules make a problem of each request in an impression log."""
