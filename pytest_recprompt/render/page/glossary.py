"""A few words on the terms that the page uses."""

from collections.abc import Iterator

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.scores.metrics import built_in

_MEANINGS = {
    "ndcg": "is 1 when the relevant items come first, and falls as they sink",
    "hit": "is 1 when a relevant item is near the top",
    "recall": "is the share of the relevant items that are near the top",
    "precision": "is the share of the top that is relevant",
    "mrr": "is 1 divided by the place of the first relevant item",
    "map": "is the mean precision at the places of the relevant items",
}


def metric_meanings(report: Report) -> Iterator[str]:
    known = {name: found for name in report.metrics if (found := built_in(name, report.k))}
    labels = {found.kind: report.label(name).partition("@")[0] for name, found in known.items()}
    yield from (f"{label} {_MEANINGS[kind]}." for kind, label in labels.items())
    if cutoff := next((found.cutoff for found in known.values() if found.cutoff), None):
        yield f"@{cutoff} counts only the top {cutoff}."
