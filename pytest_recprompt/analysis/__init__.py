"""From rows of results to tests, verdicts, the answer and warnings. Private."""
