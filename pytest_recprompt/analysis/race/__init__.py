"""Racing: the rule that stops options, and what a race changes in its report."""
