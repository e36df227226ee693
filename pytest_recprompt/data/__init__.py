"""Problems and dataset files. Private."""
