"""Problems, dataset files, raw-data readers and the sampler. Private."""
