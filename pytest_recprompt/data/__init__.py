"""Hold problems, and read and write dataset files."""
