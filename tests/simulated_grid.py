"""Simulated studies of any size, for the reports' tests. No model is involved."""

import zlib

import numpy as np

from pytest_recprompt import Result
from pytest_recprompt.analysis.report import make_report
from pytest_recprompt.analysis.run import CellRun, Run
from pytest_recprompt.scores import metrics
from pytest_recprompt.scores.results import Conversation
from pytest_recprompt.study.storage import write_folder

HEALTHY = 0.85  # the skill at which nDCG@3 is about 0.45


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
        scores = {"rank": rank, "ndcg": metrics.ndcg(rank, 3), "hit": metrics.hit(rank, 3)}
        rows.append(Result(prompt=prompt, model=model, dataset=dataset, **scores, **values))
    return rows


def placed(ranks):
    """An `edit` that puts each user's positive in the given place."""

    def edit(ranking, positive, user):
        others = [number for number in ranking if number != positive]
        return [*others[: ranks[user] - 1], positive, *others[ranks[user] - 1 :]]

    return edit


def study(*cells, **options):
    grid = [
        CellRun(
            prompt=c[0].prompt,
            model=c[0].model,
            dataset=c[0].dataset,
            status="passed",
            users=len(c),
        )
        for c in cells
    ]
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
        why=why,
        candidates=candidates or [f"Item {number}" for number in range(1, 11)],
        turns=[("user", opening), ("assistant", reply or str(row.ranking[: row.ranked]))],
    )


def paper_sized(seed=0):
    """21 prompts, 5 models and 8 datasets of 200 users, all of them healthy."""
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
                    (row.prompt, row.model, row.dataset, row.user), conversation(row, reason, text)
                )
    return list(sampled.values())
