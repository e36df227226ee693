"""Everything that imports pytest: hooks, options, collection and the xdist transport. Private."""
