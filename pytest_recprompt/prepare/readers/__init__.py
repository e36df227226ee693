"""These modules find the log and the catalogue in the files of each format."""
