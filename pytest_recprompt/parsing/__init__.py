"""Reading candidate ids from a reply. Private."""
