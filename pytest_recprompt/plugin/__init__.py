"""Everything that imports pytest. Private."""
