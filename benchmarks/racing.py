"""A simulation of racing the paper's section 4: 105 options on 1,600 users. No model is called.

An option's expected nDCG@3 on each dataset is the published one, and its cost is that of Table 33
of arXiv:2507.13525, in section_4_costs.csv. The race's order, looks and rule are the product's.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from harness.table import HEADER, Row
from scipy import optimize, special

from pytest_recprompt.analysis.race import (
    Standings,
    advance,
    cheapest_within,
    plan_looks,
    user_order,
)
from pytest_recprompt.analysis.run import Race
from pytest_recprompt.analysis.stats.bounds import upper_bound
from pytest_recprompt.data.problem import Case, Problem
from pytest_recprompt.render.tables import published

DATASETS = ["music", "movie", "groceries", "clothes", "book", "yelp", "news", "food"]
USERS, MARGIN, SAMPLE = 1600, 0.05, 320
GAINS = np.array([1, 1 / np.log2(3), 0.5, 0])  # nDCG@3 at ranks 1, 2, 3 and below
# The parts of the variance in how well a user is served that all options share, and that a model's
# prompts share. They give paired differences an SD of 0.37 between models and 0.28 within one.
OF_USER, OF_MODEL = 0.76, 0.125


def thresholds(ndcg: float) -> np.ndarray:
    """Where a normal variable is cut into ranks, if P(rank <= r) is a power of r / 10."""
    shares = np.array([0.1, 0.2, 0.3])
    power = optimize.brentq(lambda power: shares**power @ -np.diff(GAINS) - ndcg, 0.01, 10)
    return special.ndtri(shares**power)


class Paper:
    def __init__(self) -> None:
        with Path(published.__file__).with_suffix(".csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["study"] == "paper-section-4"]
        rows = [row for row in rows if row["metric"] == "ndcg"]
        with Path(__file__).with_name("section_4_costs.csv").open() as file:
            costs = {row["prompt"]: row for row in csv.DictReader(file)}
        self.arms = [(row["prompt"], row["model"]) for row in rows]
        self.costs = np.array([float(costs[prompt][model]) / USERS for prompt, model in self.arms])
        self.models = np.unique([model for _, model in self.arms], return_inverse=True)[1]
        means = np.array([[float(row[name]) for name in DATASETS] for row in rows])
        self.truth = means.mean(axis=1)
        cases = [
            Case(DATASETS[n % 8], Problem(user=str(n), user_type=str(n // 800), **EMPTY), {})
            for n in range(USERS)
        ]
        datasets = [int(user) % 8 for user in user_order(cases)]
        self.cuts = np.array([[thresholds(mean) for mean in own] for own in means])[:, datasets]

    def scores(self, seed: int) -> np.ndarray:
        """Every option's score for every user, in the race's order."""
        normal = np.random.default_rng(seed).standard_normal
        luck = OF_USER**0.5 * normal(USERS) + OF_MODEL**0.5 * normal((5, USERS))[self.models]
        luck += (1 - OF_USER - OF_MODEL) ** 0.5 * normal(luck.shape)
        return GAINS[(luck[..., None] > self.cuts).sum(axis=2)]

    def picks(self, scores: np.ndarray) -> tuple[int, int]:
        """The most accurate and the cheapest within the margin, as an ordinary report has them."""
        best = scores.mean(axis=1).argmax()
        cheaper = np.flatnonzero(self.costs < self.costs[best])
        bounds = {
            one: upper_bound(scores[best] - scores[one], 0.05 / len(cheaper)) for one in cheaper
        }
        close = [one for one in cheaper if bounds[one] < MARGIN]
        return best, min([best, *close], key=lambda one: (self.costs[one], -scores[one].mean()))

    def race(self, scores: np.ndarray, **options: float) -> tuple[int, int, float]:
        """The race's two picks, and what it cost."""
        race = Race(looks=plan_looks(USERS), margin=MARGIN, still_in=self.arms)
        ran = np.zeros(len(self.arms))
        for users in race.looks:
            kept = [self.arms.index(arm) for arm in race.still_in]
            ran[kept] = users
            standings = Standings(race.still_in, scores[kept, :users], self.costs[kept], 1)
            if (race := advance(race, standings, **options)).finished:
                break
        kept = [self.arms.index(arm) for arm in race.still_in]
        standings = Standings(race.still_in, scores[kept, :users], self.costs[kept], 1)
        best = int(standings.scores.mean(axis=1).argmax())
        cheapest = cheapest_within(race, standings, [best])
        return kept[best], kept[cheapest], ran @ self.costs


class NearEqual(Paper):
    """Prompts on one model, at one cost, whose true nDCG@3 is spread evenly from 0.49 to 0.51."""

    def __init__(self, options: int) -> None:
        self.arms = [(f"prompt_{number}", "model") for number in range(options)]
        self.costs, self.models = np.ones(options), np.zeros(options, dtype=int)
        self.truth = np.linspace(0.49, 0.51, options)
        self.cuts = np.array([[thresholds(mean)] for mean in self.truth])


def race_near_equal(options: int, seeds: range) -> None:
    """Print how often a race misses the whole grid's highest score, and what that loses."""
    study, losses = NearEqual(options), []
    for seed in seeds:
        scores = study.scores(seed)
        means = scores.mean(axis=1)
        losses.append(means.max() - means[study.race(scores)[0]])
    missed = [loss for loss in losses if loss > 0]
    print(
        f"{options} simulated options: the race missed the grid's best in {len(missed)} of "
        f"{len(seeds)} trials, and then by {fmean(missed or [0]):.4f} on average."
    )


EMPTY = {"history": [], "candidates": []}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0, help="z was chosen on 1000 to 1399")
    parser.add_argument("--z", type=float, help="in place of the product's")
    parser.add_argument("--near-equal", type=int, metavar="N", help="race N near-equal options")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.trials)
    if arguments.near_equal:
        race_near_equal(arguments.near_equal, seeds)
        return
    options = {"z": arguments.z} if arguments.z else {}

    paper, seen = Paper(), defaultdict(lambda: defaultdict(list))
    whole, spreads = USERS * paper.costs.sum(), defaultdict(list)
    for seed in seeds:
        scores = paper.scores(seed)
        grid = paper.picks(scores)
        ways = {
            "Whole grid": (*grid, whole),
            "Race": paper.race(scores, **options),
            "Fixed 20% sample": (*paper.picks(scores[:, :SAMPLE]), whole * SAMPLE / USERS),
        }
        for way, (best, cheapest, cost) in ways.items():
            figures = {
                "USD": cost,
                "Same most accurate, %": 100 * (best == grid[0]),
                "Same cheapest, %": 100 * (cheapest == grid[1]),
                "Winner's true nDCG below the best": paper.truth.max() - paper.truth[best],
                "Cheapest pick, USD per 1,000 users": 1000 * paper.costs[cheapest],
                "Cheapest pick truly outside the margin, %": 100
                * (paper.truth.max() - paper.truth[cheapest] > MARGIN),
            }
            for name, value in figures.items():
                seen[way][name].append(value)
        other = 1 + seed % (len(scores) - 1)
        spreads[paper.models[other] == paper.models[0]].append((scores[other] - scores[0]).std())

    print("| Simulated, mean of", arguments.trials, "trials |", " | ".join(seen), "|")
    print("|---|--:|--:|--:|")
    for name in seen["Race"]:
        print(f"| {name} |", " | ".join(f"{fmean(own[name]):.4g}" for own in seen.values()), "|")
    race = seen["Race"]
    cost, (low, high) = fmean(race["USD"]), np.percentile(race["USD"], [5, 95])
    rows = [
        Row(
            "Race's share of the cost",
            100 * cost / whole,
            "%",
            at_most=40,
            details=f"{low:.0f} to {high:.0f} USD in 90% of trials",
        ),
        Row("Same most accurate option", fmean(race["Same most accurate, %"]), "%", at_least=92),
        Row("Raced in batches", cost / 2, "USD", details="if every model is at half price"),
    ]
    rows += [
        Row(f"SD of differences {'within a model' if same else 'between models'}", fmean(own), "")
        for same, own in spreads.items()
    ]
    print("", HEADER, *rows, sep="\n")


if __name__ == "__main__":
    main()
