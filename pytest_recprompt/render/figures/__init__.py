"""The figures for a paper. `plots` holds their data, and the other modules import matplotlib."""
