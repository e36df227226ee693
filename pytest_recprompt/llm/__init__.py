"""Models, and the cassettes that record their calls. Private."""
