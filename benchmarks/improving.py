"""A simulation of the search for a better prompt, beside the gepa library. No model is called.

A rewrite's true nDCG@3 is its parent's plus a draw from N(-0.005, 0.02), and a gain shrinks as the
gains add up to 0.2. Two prompts' scores for a user differ with a standard deviation of about 0.28.
Rewrites ignore feedback, which takes away what gepa is built to use. The draws of users, the
halving and the held-out test are the product's.

gepa is no dependency of the project. Its columns are left out until you `pip install gepa==0.1.4`.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from statistics import fmean, stdev
from types import SimpleNamespace

import numpy as np
from harness.table import HEADER, Row
from racing import GAINS, OF_MODEL, OF_USER, thresholds

from pytest_recprompt.analysis import search
from pytest_recprompt.analysis.gates.verdicts import judge
from pytest_recprompt.scores.results import CellId, CellResult, Result

USERS, START, CEILING = 1000, 0.5, 0.2
SHARED = OF_USER + OF_MODEL  # the part of a user's luck that all prompts on one model share
TESTS = 10  # of each finalist, each on new held-out users
OURS = "This search"
VALIDATION_USERS = {"gepa, defaults": USERS, "gepa, 200 validation users": 200}


class Task:
    """Versions of a prompt, numbered from the original's 0, with their scores on the users."""

    def __init__(self, seed: int, can_help: bool) -> None:
        self.random, self.can_help = np.random.default_rng(seed), can_help
        self.users = self.random.standard_normal(USERS)
        self.gains, self.scores = [0.0], [self.scores_of(0, self.users)]
        self.ranked: set[tuple[int, int]] = set()

    def scores_of(self, gain: float, users: np.ndarray) -> np.ndarray:
        luck = SHARED**0.5 * users + (1 - SHARED) ** 0.5 * self.random.standard_normal(len(users))
        return GAINS[np.searchsorted(thresholds(START + gain), luck)]

    def rewrite(self, parent: int) -> int:
        effect, gain = self.can_help * self.random.normal(-0.005, 0.02), self.gains[parent]
        gain += effect * (1 - max(gain, 0) / CEILING) if effect > 0 else effect
        self.gains.append(gain)
        self.scores.append(self.scores_of(gain, self.users))
        return len(self.gains) - 1

    def rank(self, versions: Sequence[int], users: Sequence[str | int]) -> list[np.ndarray]:
        places = list(map(int, users))
        self.ranked.update((version, place) for version in versions for place in places)
        return [self.scores[version][places] for version in versions]


def halve(task: Task, rankings: int) -> int:
    best, users, generation = 0, list(map(str, range(USERS))), 0
    while len(task.ranked) + search.most_rankings(USERS) <= rankings:
        drawn = search.draw_users(users, generation := generation + 1)
        task.rank([best], search.feedback_users(drawn))
        rewrites = [task.rewrite(best) for _ in range(search.REWRITES)]
        best = search.next_best(best, rewrites, drawn, task.rank)
    return best


def held_out_test(task: Task, finalist: int) -> tuple[bool, float, tuple[float, float]]:
    """Return whether the finalist passes on new users, its gain there, and that gain's interval."""
    users, results = task.random.standard_normal(USERS), {}
    for name, gain in ("finalist", task.gains[finalist]), ("original", 0):
        cell = CellId(name, "simulated", "held-out")
        rows = [
            Result(**cell._asdict(), user=str(user), rank=1, ndcg=score, hit=score > 0)
            for user, score in enumerate(task.scores_of(gain, users).tolist())
        ]
        results[cell] = CellResult(rows)
    judged = judge(search.held_out_claim([tuple(results)], "ndcg"), results, 3, {})
    test = judged.comparison.paired.test
    return judged.verdict == "pass", test.difference, test.interval


def run_gepa(task: Task, rankings: int, validation: int, seed: int) -> tuple[int, float]:
    """Return gepa's best version, and the gain that its scores on the validation users show."""
    import gepa

    def evaluate(batch, candidate, capture_traces=False):
        scores = task.rank([int(candidate["text"])], batch)[0].tolist()
        return gepa.EvaluationBatch(scores, scores, scores if capture_traces else None)

    adapter = SimpleNamespace(
        evaluate=evaluate,
        make_reflective_dataset=lambda *_: {"text": [{}]},
        propose_new_texts=lambda parent, *_: {"text": str(task.rewrite(int(parent["text"])))},
    )
    users = list(range(USERS))
    found = gepa.optimize(
        {"text": "0"},
        trainset=users[validation:] or users,
        valset=users[:validation] if validation < USERS else None,
        adapter=adapter,
        max_metric_calls=rankings,
        logger=SimpleNamespace(log=lambda message: None),
        seed=seed,
    )
    scores = found.val_aggregate_scores
    return int(found.best_candidate["text"]), scores[found.best_idx] - scores[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--rankings", type=int, default=5000)
    arguments = parser.parse_args()
    peers = VALIDATION_USERS if find_spec("gepa") else {}
    seen = defaultdict(lambda: defaultdict(list))
    covered, false_passes = [], []
    for seed in range(arguments.seeds):
        for can_help in True, False:
            reported = "Reported gain" + ("" if can_help else ", when no rewrite helps")
            finalist = halve(task := Task(seed, can_help), arguments.rankings)
            gain, ends = task.gains[finalist], {OURS: (task, finalist)}
            tests = [held_out_test(task, finalist) for _ in range(TESTS if finalist else 0)]
            covered += [low <= gain <= high for _, _, (low, high) in tests]
            seen[reported][OURS] += [difference for _, difference, _ in tests] or [0] * TESTS
            passes = [has_passed for has_passed, _, _ in tests] or [False] * TESTS
            if can_help:
                seen["True gain, counting 0 unless it passes"][OURS].append(gain * fmean(passes))
            else:
                false_passes += passes
            for name, validation in peers.items():
                task = Task(seed, can_help)
                best, shown = run_gepa(task, arguments.rankings, validation, seed)
                ends[name] = task, best
                seen[reported][name].append(shown)
            for name, (task, best) in ends.items() if can_help else ():
                seen["True gain"][name].append(task.gains[best])
                seen["Different rankings made"][name].append(len(task.ranked))

    names = [OURS, *peers]
    print(f"| Simulated, mean of {arguments.seeds} seeds |", " | ".join(names), "|")
    print("|---|" + "--:|" * len(names))
    for figure, values in sorted(seen.items(), reverse=True):
        means = (f"{fmean(values[name]):.4f}" if name in values else "" for name in names)
        print(f"| {figure} |", " | ".join(means), "|")
    gains = seen["True gain"]
    errors = {name: stdev(gains[name]) / math.sqrt(arguments.seeds) for name in names}
    rows = [
        Row(
            f"True gain, against {name}",
            fmean(gains[OURS]) / fmean(gains[name]),
            "times",
            at_least=1.5 if validation == USERS else None,
            details=f"the gains' standard errors are {errors[OURS]:.3f} and {errors[name]:.3f}",
        )
        for name, validation in peers.items()
    ]
    slack = 200 * math.sqrt(0.95 * 0.05 / len(covered))
    rows += [
        Row(
            "Intervals that cover the true gain",
            100 * fmean(covered),
            "%",
            at_least=round(95 - slack, 1),
            details=f"95%, less two standard errors of {len(covered)} tests",
        ),
        Row(
            "Passes when no rewrite helps",
            100 * fmean(false_passes),
            "%",
            at_most=5,
            details=f"of {len(false_passes)} tests",
        ),
    ]
    print("", HEADER, *rows, sep="\n")
    raise SystemExit(any(row.missed for row in rows))


if __name__ == "__main__":
    main()
