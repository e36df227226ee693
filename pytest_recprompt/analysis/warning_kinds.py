"""The names of the kinds of warning, apart from the code that needs numpy to find them."""

KINDS = (
    "chance",
    "same_answer",
    "position",
    "inverse",
    "failed",
    "partial",
    "cut_off",
    "unreadable",
    "unknown_ids",
    "positives",
    "easy",
    "users",
)
"""In the order in which a report gives them."""
