"""The parts of speed.py. Each takes the work folder and yields rows of the table."""
