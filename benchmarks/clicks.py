"""A simulated shop whose true clicks are known, judged by the product's metric and gates.

No model is called. Each request has 20 candidates. A user sees place p with probability 1 / p, and
clicks what they see with a probability that is the item's appeal. Every order is a noisy guess at
that appeal, so the clicks that it would really get can be computed.

The model is then made wrong in two ways: users stop at their first click, and the bias is stated
as 0.5 or 1.5 where it is 1. docs/reference/clicks.md has the results.
"""

import argparse
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from pytest_recprompt.analysis.gates.verdicts import judge
from pytest_recprompt.analysis.run import Claim
from pytest_recprompt.data.clicks import ClickLog, fit_slope
from pytest_recprompt.scores.accepted import Conditions
from pytest_recprompt.scores.clicks import Bias, Logged, Requests, place_clicks
from pytest_recprompt.scores.results import CellId, CellResult, Result

USERS, SHUFFLED = 2000, 500
PLACES = tuple(range(1, 21))
SEEN = 1 / np.array(PLACES)
NEW, OLD = CellId("new", None, "log"), CellId("old", None, "log")


class Case(NamedTuple):
    title: str
    shown: str
    new: str
    old: str
    false_claim: str
    """A gate that must not pass. The margin of `no_worse_than` is just the true loss."""


CASES = [
    Case("A better ranker, against a retriever's log", "retriever", "prompt", "retriever", ""),
    Case(
        "An edit that leans on the given order", "retriever", "leaning", "prompt", "no_worse_than"
    ),
    Case("On the prompt's own log: an equal rewording", "prompt", "equal", "prompt", "beats"),
    Case("On the prompt's own log: a better edit", "prompt", "better", "prompt", ""),
    Case("On the prompt's own log: a worse edit", "prompt", "worse", "prompt", "no_worse_than"),
]


class Shop:
    """The requests of some users, with each item's appeal and each ranker's order."""

    def __init__(self, users: int, random: np.random.Generator) -> None:
        self.random, self.requests = random, random.integers(1, 5, users)
        self.user = np.repeat(np.arange(users), self.requests)
        taste, retriever, shared, first, second = random.normal(size=(5, len(self.user), 20))
        eagerness = random.normal(-2.3, 0.5, users)[self.user, None]
        self.appeal = 1 / (1 + np.exp(-eagerness - taste))
        guesses = {
            "retriever": taste + 1.6 * retriever,
            "prompt": taste + 0.7 * (shared + first),
            "equal": taste + 0.7 * (shared + second),
            "better": taste + 0.5 * (shared + second),
            "worse": taste + 1.05 * (shared + second),
        }
        guesses["leaning"] = guesses["prompt"] + 4 * guesses["retriever"]
        guesses["shuffled"] = random.random(taste.shape)
        self.orders = {name: np.argsort(-guess) for name, guess in guesses.items()}

    def _appeal(self, order: str) -> np.ndarray:
        return np.take_along_axis(self.appeal, self.orders[order], axis=1)

    def true_clicks(self, order: str, stop_at_first: bool) -> float:
        rates = self._appeal(order) * SEEN
        each = 1 - (1 - rates).prod(axis=1) if stop_at_first else rates.sum(axis=1)
        return float((np.bincount(self.user, each) / self.requests).mean())

    def log(self, order: str, stop_at_first: bool) -> np.ndarray:
        """Show each request in this order, and return which places were clicked."""
        clicked = self.random.random(self.appeal.shape) < self._appeal(order) * SEEN
        return clicked & (clicked.cumsum(axis=1) == 1) if stop_at_first else clicked


@cache
def true_change(case: Case, stop_at_first: bool) -> float:
    shop = Shop(40_000, np.random.default_rng(0))
    new, old = (shop.true_clicks(order, stop_at_first) for order in (case.new, case.old))
    return 0.0 if case.new == "equal" else new / old - 1


def measured_bias(random: np.random.Generator, stop_at_first: bool) -> tuple[float, float]:
    """Return the range that --shuffled-column would give."""
    clicked = Shop(SHUFFLED, random).log("shuffled", stop_at_first)[:SHUFFLED]
    return fit_slope((PLACES, tuple(row.nonzero()[0] + 1)) for row in clicked).interval


def results(shop: Shop, case: Case, clicked: np.ndarray) -> dict[CellId, CellResult]:
    """Return both sides' rows, for the requests with a click. Candidates are numbered as shown."""
    kept = clicked.any(axis=1).nonzero()[0]
    relevant = [[(n, 1) for n in PLACES if row[n - 1]] for row in clicked[kept].tolist()]
    numbers, cells = shop.orders[case.shown][kept].argsort() + 1, {}
    for cell, order in ((NEW, case.new), (OLD, case.old)):
        rankings, rows = np.take_along_axis(numbers, shop.orders[order][kept], axis=1), []
        columns = kept.tolist(), shop.user[kept].tolist(), relevant, rankings.tolist()
        for request, user, items, ranking in zip(*columns, strict=True):
            placed = place_clicks(items, PLACES, ranking)
            grades = tuple(sorted(click[1:] for click in placed))
            rows.append(
                Result(
                    prompt=cell.prompt,
                    model=None,
                    dataset="log",
                    user=str(user),
                    id=str(request),
                    rank=grades[0][0],
                    grades=grades,
                    ndcg=0,  # at the study's k, which no gate here looks at
                    hit=0,
                    logged=Logged(placed, PLACES, user_weight=1),  # gates weigh by `Requests`
                )
            )
        cells[cell] = CellResult(rows)
    return cells


def trial(number: int, case: Case, loss: float, setting: str) -> dict[str, float]:
    """Return the estimated changes on one new log, and whether the false claim passed."""
    random, stop_at_first = np.random.default_rng([1, number]), setting == "first click"
    shop = Shop(USERS, random)
    clicked = shop.log(case.shown, stop_at_first)
    cells = results(shop, case, clicked)
    counts = shop.requests, np.bincount(shop.user[clicked.any(axis=1)])
    total, with_click = ({str(u): n for u, n in enumerate(c.tolist()) if n} for c in counts)
    requests = {"log": [Requests({}, total, with_click)]}
    claim = Claim(
        relation=case.false_claim or "beats",
        pairs=[(NEW, OLD)],
        metric="clicks",
        margin=max(loss, 0),
        relative=True,
    )
    biases = {"stated": (1, 1)}
    if stop_at_first or (setting == "right" and case.false_claim):
        biases["measured"] = measured_bias(random, stop_at_first)
    elif setting == "off by half":
        biases = {"0.5": (0.5, 0.5), "1.5": (1.5, 1.5)}
    found = {}
    for name, bias in biases.items():
        conditions = dict.fromkeys(cells, Conditions(bias=Bias.of(ClickLog(bias))))
        judged = judge(claim, cells, 10, {}, conditions, requests)
        paired = judged.comparison.paired
        found[name] = paired.share(paired.test.difference)
        found[f"{name} passes"] = judged.verdict == "pass"
    return found | {"ndcg": judged.comparison.on("ndcg@10").paired.test.difference}


def report(pool: ProcessPoolExecutor, setting: str, trials: int) -> None:
    print(f"\n{setting}, {trials} trials of {USERS:,} users:", flush=True)
    for case in CASES:
        truth, found = true_change(case, setting == "first click"), defaultdict(list)
        # A mean needs fewer trials than a rate of 5% does.
        size = trials if case.false_claim or setting != "right" else trials // 3
        for run in [pool.submit(trial, n, case, -truth, setting) for n in range(size)]:
            for name, value in run.result().items():
                found[name].append(value)
        parts = [f"true {truth:+.1%}", f"nDCG@10 {np.mean(found.pop('ndcg')):+.3f}"]
        for name in (name for name in found if not name.endswith("passes")):
            error = np.std(found[name]) / np.sqrt(size)
            parts.append(f"{name} {np.mean(found[name]):+.1%} (SE {error:.1%})")
            if case.false_claim:
                parts[-1] += f", false passes {np.mean(found[f'{name} passes']):.1%}"
        print(f"  {case.title}: {'; '.join(parts)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="where the model is right")
    parser.add_argument("--wrong-trials", type=int, default=24, help="where it is wrong")
    options = parser.parse_args()
    with ProcessPoolExecutor(2) as workers:
        report(workers, "right", options.trials)
        for wrong in ("first click", "off by half"):
            report(workers, wrong, options.wrong_trials)
