"""The report object, its files and its renderings. Private."""
