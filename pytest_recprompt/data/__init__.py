"""The private package that holds problems and reads dataset files."""
