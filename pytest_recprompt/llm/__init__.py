"""Models, providers, prices and limits. Private."""
