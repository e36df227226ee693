"""Simulated studies of any size, for the reports' tests. No model is involved."""

import zlib

import numpy as np

from pytest_recprompt import Result
from pytest_recprompt.analysis.report import make_report
from pytest_recprompt.analysis.run import CellRun, Run
from pytest_recprompt.scores.metrics import built_in
from pytest_recprompt.scores.results import Conversation
from pytest_recprompt.study.storage import write_folder

HEALTHY = 0.85  # the skill at which nDCG@3 is about 0.45
LOGGED_METRICS = ["ndcg@10", "mrr", "recall@5", "map@10", "revenue"]
NASTY = (
    "=1+1 </script><script>alert(1)</script><img src=x> a|b `c` _ % & \\input{x} $#^~ \x1b[31m 猫"
)
SHOWN = NASTY.replace("\x1b", "\\x1b")


def cell(prompt, model="m", dataset="d", *, users=200, skill=HEALTHY, seed=0, edit=None, **fields):
    """Rows for users who are the same in every cell of a dataset and seed.

    `edit(ranking, positive, user)` returns another ranking, or a dict of fields.
    """
    shared, own = (
        np.random.default_rng([seed, zlib.crc32(ascii(name).encode())])
        for name in (dataset, (prompt, model, dataset))
    )
    appeal = shared.normal(0, 1, (users, 10)) + own.normal(0, 0.3, (users, 10))
    positives = shared.integers(1, 11, users)
    appeal[np.arange(users), positives - 1] += skill * shared.normal(1, 1, users)
    rankings = (np.argsort(-appeal) + 1).tolist()
    rows = []
    for user, (ranking, positive) in enumerate(zip(rankings, positives.tolist(), strict=True)):
        changes = edit(ranking, positive, user) if edit else {}
        values = {
            "user": f"u{user:04}",
            "user_type": ("light", "heavy")[user % 2],
            "ranking": ranking,
            "positive": positive,
            "ranked": 10,
            "finish_reason": "stop",
            "input_tokens": 1000 + user,
            "output_tokens": 22,
            "cost": 0.001,
            **fields,
            **(changes if isinstance(changes, dict) else {"ranking": changes}),
        }
        rank = values["ranking"].index(values["positive"]) + 1
        scores = {"rank": rank, **scored(((rank, 1),))}
        rows.append(Result(prompt=prompt, model=model, dataset=dataset, **scores, **values))
    return rows


def scored(grades, metrics=("ndcg", "hit")):
    return {name: built_in(name, 3).score(grades) for name in metrics if built_in(name, 3)}


def graded(ranking, relevant, metrics=("ndcg", "hit"), own=None, **fields):
    """A row. `relevant` has grades by candidate number, where 0 stands for no candidate."""
    grades = [(place, relevant[n]) for place, n in enumerate(ranking, 1) if n in relevant]
    grades = (*grades, *([(None, relevant[0])] if 0 in relevant else []))
    values = {"prompt": "baseline", "model": "m", "dataset": "d", "ranked": len(ranking)}
    values |= {"cost": 0.001, "input_tokens": 1000, "output_tokens": 22, "ranking": ranking}
    return Result(
        rank=grades[0][0],
        grades=grades,
        scores=scored(grades, metrics) | (own or {}),
        positive=(next(iter(relevant)) or None) if len(relevant) == 1 else None,
        **scored(grades),
        **values | fields,
    )


def logged(prompt, model="m", dataset="d", *, users=60, size=20, skill=1, seed=0, **options):
    """Rows for logged requests: one to five for a user, graded, and in a retriever's order.

    `skill` may be a function of the segments. `edit(ranking, number)` is as in `cell`, and
    `revenue` is a metric of the user's own.
    """
    shared, own = (
        np.random.default_rng([seed, zlib.crc32(ascii(name).encode())])
        for name in (dataset, (prompt, model, dataset))
    )
    edit, metrics = options.pop("edit", None), options.pop("metrics", LOGGED_METRICS)
    rows = []
    for number, user in enumerate(np.repeat(np.arange(users), shared.integers(1, 6, users))):
        clicked = shared.geometric(6 / size if size > 12 else 0.4, 3).clip(1, size).tolist()
        relevant = dict(zip(clicked, shared.integers(1, 4, 3).tolist(), strict=True))
        relevant |= {0: 1} if number % 7 == 0 else {}
        segments = {"country": ("US", "JP", "DE")[user % 3], "device": ("app", "web")[number % 2]}
        appeal = own.normal(0, 1, size)
        appeal[np.array(clicked) - 1] += skill(segments) if callable(skill) else skill
        ranking = (np.argsort(-appeal) + 1).tolist()
        changes = edit(ranking, number) if edit else {}
        values = {"ranking": ranking, "id": f"r{number}", "user": f"u{user:04}"}
        values |= {"prompt": prompt, "model": model, "dataset": dataset, "segments": segments}
        values |= options | (changes if isinstance(changes, dict) else {"ranking": changes})
        revenue = 100.0 * sum(relevant.get(n, 0) for n in values["ranking"][:3]) - 20
        custom = {"revenue": revenue} if "revenue" in metrics else {}
        rows.append(graded(relevant=relevant, metrics=metrics, own=custom, **values))
    return rows


def placed(ranks):
    """An `edit` that puts each user's positive in the given place."""

    def edit(ranking, positive, user):
        others = [number for number in ranking if number != positive]
        return [*others[: ranks[user] - 1], positive, *others[ranks[user] - 1 :]]

    return edit


def study(*cells, each=None, **options):
    """A run and its rows. `each` has more fields for every cell."""
    grid = [
        CellRun(
            prompt=c[0].prompt,
            model=c[0].model,
            dataset=c[0].dataset,
            status="passed",
            users=len({row.user for row in c}),
            problems=len({row.id for row in c}),
            **(each or {}),
        )
        for c in cells
    ]
    options = {"metrics": list(cells[0][0].scores)} | options
    run = Run(**{"study": "simulated", "k": 3, "baseline": "baseline", "cells": grid} | options)
    return run, [row for rows in cells for row in rows]


def report(*cells, **options):
    return make_report(*study(*cells, **options))


def write(folder, *cells, **options):
    run, rows = study(*cells, **options)
    write_folder(folder, run, rows, make_report(run, rows))
    return folder


def conversation(row, why, opening="Rank these.", candidates=None, reply=None):
    return Conversation(
        prompt=row.prompt,
        model=row.model,
        dataset=row.dataset,
        user=row.user,
        id=row.id,
        why=why,
        candidates=candidates or [f"Item {number}" for number in range(1, len(row.ranking) + 1)],
        turns=[("user", opening), ("assistant", reply or str(row.ranking[: row.ranked]))],
    )


def paper_sized(seed=0, users=200):
    """21 prompts, 5 models and 8 datasets, all of them healthy."""
    draw = np.random.default_rng(seed)
    prompts = ["baseline", *(f"prompt_{number}" for number in range(1, 21))]
    effects = [0, *draw.normal(0, 0.07, 20)]
    lengths = [1, *draw.uniform(1, 2.8, 20)]
    return [
        cell(
            prompt,
            f"model-{model}",
            f"data-{dataset}",
            skill=HEALTHY + effect + 0.05 * model,
            users=users,
            seed=seed,
            cost=0.0004 * 1.8**model * float(length),
        )
        for dataset in range(8)
        for model in range(5)
        for prompt, effect, length in zip(prompts, effects, lengths, strict=True)
    ]


def many_conversations(cells, words):
    """Four in each cell, beside the baseline's. No text repeats, which is the worst case."""
    draw = np.random.default_rng(0)
    baselines = {(c[0].model, c[0].dataset): c for c in cells if c[0].prompt == "baseline"}
    sampled = {}
    for rows in cells:
        for place, user in enumerate(draw.choice(len(rows), 4, replace=False)):
            baseline = baselines[rows[0].model, rows[0].dataset][user]
            why = "failure" if place % 2 or rows[user] is baseline else "disagreement"
            for row, reason in ((rows[user], why), (baseline, "baseline")):
                text = " ".join(map(str, draw.integers(10**6, size=words)))
                sampled.setdefault(
                    (row.prompt, row.model, row.dataset, row.id), conversation(row, reason, text)
                )
    return list(sampled.values())


def nasty_cells():
    labels = {"user_type": f"{NASTY} t", "segments": {NASTY: NASTY}}
    return [
        cell(prompt, f"{NASTY} m", f"{NASTY} d", users=30, skill=skill, **labels)
        for prompt, skill in (("baseline", 0), (NASTY, 3))
    ]
