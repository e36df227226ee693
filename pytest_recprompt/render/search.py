"""What a search for a better prompt found, as lines for a terminal."""

import difflib
from collections import Counter
from collections.abc import Iterator
from textwrap import indent
from typing import NamedTuple

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement
from pytest_recprompt.analysis.search import smallest_gain
from pytest_recprompt.analysis.stats.bounds import USUAL_SPREAD
from pytest_recprompt.analysis.stats.paired import PairedTest, mean
from pytest_recprompt.prompts.editing import Draft
from pytest_recprompt.render.terminal import wrapped
from pytest_recprompt.scores.clicks import CLICKS
from pytest_recprompt.scores.metrics import Metric, metric_label, score_range
from pytest_recprompt.scores.results import OptionId, option_name
from pytest_recprompt.text import count, percent, printable, signed, usd


class Generation(NamedTuple):
    tried: int
    """How many rewrites were run."""
    dropped: Counter[str]
    """How many were not, by the reason."""
    edits: dict[str, str]
    """The new best text, by its block's name. It is empty if the earlier text stayed."""


class SearchReport(NamedTuple):
    """A search. It holds no score of the search's own users, as those flatter the winner."""

    option: OptionId
    writer: str
    metric: Metric
    k: int
    searched: int
    held_out: int
    """The numbers of users."""
    generations: list[Generation]
    is_cut_short: bool
    original: Draft
    finalist: Draft
    judgement: Judgement | None
    """The held-out test, or None if no rewrite came so far."""
    costs: tuple[float | None, float | None]
    """USD for the generations and for the test, whenever they were paid."""

    @property
    def test(self) -> PairedTest | None:
        comparison = self.judgement and self.judgement.comparison
        return comparison.over_range.test if comparison else None


def reach(users: int, metric: Metric, k: int) -> str:
    """Return a sentence on the size of the gain that so many held-out users can show."""
    gain = smallest_gain(users)
    size = f"{gain:.2g} standard deviations of the users' changes"
    if score_range(metric, k) == (0, 1):
        size = f"{gain * USUAL_SPREAD:.2g}"
    elif metric == CLICKS:  # users' changes spread about as widely as the mean is high
        size = f"{gain:.0%}"
    return (
        f"{count(users, 'held-out user')} can show a gain in {metric_label(metric, k)} of about "
        f"{size} or more."
    )


def search_lines(report: SearchReport, width: int) -> Iterator[str]:
    """Yield the verdict with its evidence, the edit, each generation's best text, and the cost."""
    for sentence in _verdict(report):
        yield from wrapped(sentence, width)
    if judgement := report.judgement:
        yield from ("", "The edit:" if judgement.verdict == "pass" else "The edit that was tested:")
        old, new = (draft.file.text.split("\n") for draft in (report.original, report.finalist))
        diff = difflib.unified_diff(old, new, n=1)
        yield from (printable("..." if line[0] == "@" else line) for line in list(diff)[3:])
    yield ""
    yield from wrapped(
        f"The search, on {count(report.searched, 'other user')}, with {report.writer} as writer:",
        width,
    )
    for number, (tried, dropped, edits) in enumerate(report.generations, 1):
        reasons = ", ".join(f"{times} {reason}" for reason, times in dropped.most_common())
        line = f"Generation {number} ran {count(tried, 'rewrite')}"
        line += f" and dropped {dropped.total()} ({reasons})." if dropped else "."
        ending = "".join(f" The best {name} text is now:" for name in edits)
        yield from wrapped(line + (ending or " The best text stayed."), width)
        for text in edits.values():
            for part in text.split("\n"):
                yield from indent("\n".join(wrapped(part, width - 4)), "    ").split("\n")
    if report.is_cut_short:
        yield "The budget ended the search here."
    searching, testing = report.costs
    bill = f"Recorded cost in USD: {usd(searching)} for the generations"
    yield bill + (f", and {usd(testing)} for the held-out test." if judgement else ".")


def _verdict(report: SearchReport) -> Iterator[str]:
    name, judgement = option_name(report.option), report.judgement
    if not judgement:
        tried = sum(generation.tried for generation in report.generations)
        cause = (
            "No rewrite was ahead of it" if tried else "The writer gave no rewrite worth running"
        )
        yield f"fail: {name} stays as it is. {cause}, so the held-out users were not used."
        return
    users = count(report.held_out, "held-out user")
    if judgement.verdict == "pass":
        yield f"pass: the rewrite beats {name} on {users}."
    else:
        yield (
            f"{judgement.verdict}: {name} stays as it is. Its best rewrite is not shown to beat it "
            f"on {users}."
        )
    test = report.test
    assert judgement.comparison
    assert test
    yield from _figures(judgement.comparison)
    if judgement.verdict == "pass":
        yield from [f"warning: {judgement.leaning.message}"] if judgement.leaning else []
    elif test.difference <= 0 or (test.interval and test.interval[0] <= 0):
        yield reach(report.held_out, report.metric, report.k)
    else:  # the interval lies above 0, so another of a gate's checks has decided
        yield from judgement.lines


def _figures(comparison: Comparison) -> Iterator[str]:
    test = (paired := comparison.over_range).test
    interval = "the same for every user"
    if test.interval:
        interval = "95% interval {} to {}".format(*map(signed, test.interval))
    scores = f"{comparison.label} goes from {mean(paired.old):.3f} to {mean(paired.new):.3f}"
    share = f" That is {paired.relative}." if paired.relative else ""
    yield f"{scores}: {signed(test.difference)}, {interval}.{share}"
    new, old = comparison.totals("cost")
    cost = "The cost is unknown."
    if new is not None and old is not None:
        before, after = (usd(1000 * total / comparison.problems) for total in (old, new))
        cost = f"The cost goes from {before} to {after} USD per 1,000 {comparison.unit}"
        cost += f" ({new / old - 1:+.0%})." if old else "."
    after, before = (percent(side.failure_rate) for side in comparison.sides)
    yield f"{cost} Failures go from {before} to {after}."
