"""A cell's problems. A process reads each dataset, and prints its items, once for all cells."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from pytest_recprompt.data.dataset import Dataset, first_users, read_cases
from pytest_recprompt.data.problem import Case
from pytest_recprompt.engine.job import Job, Settings
from pytest_recprompt.engine.rows import label_free_metrics, score_random_rankings
from pytest_recprompt.engine.solver import Task
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.scores.accepted import RandomScores
from pytest_recprompt.scores.clicks import (
    HOW_TO_GET_A_BIAS,
    Bias,
    Requests,
    count_requests,
    user_weights,
)
from pytest_recprompt.scores.metrics import Metric
from pytest_recprompt.scores.titles import packed_titles


class Problems(NamedTuple):
    """A dataset as one study runs it."""

    tasks: list[Task]
    """Every problem's first repeat, then every problem's second, and so on."""
    left_out: list[Task]
    """The tasks of the users whom `users=`, or a round of a race, leaves out."""
    nothing_relevant: int
    """How many problems are not run, as no ranking of them could score."""
    retriever_order: bool
    """The dataset says that its candidates stand in a retriever's order."""
    chance: dict[Metric, float]
    """What random rankings score on users' own metrics."""
    random_scores: RandomScores
    titles: Callable[[], str]
    """Returns the candidates' titles, packed once for all cells."""
    bias: Bias | None
    requests: list[Requests]
    """Those of the whole dataset, if it has a bias."""
    label_free: tuple[Metric, ...]


class Datasets:
    def __init__(self) -> None:
        self._loaded: dict[tuple[str, Settings], Problems] = {}
        self._loading = threading.Lock()

    def problems(self, job: Job) -> Problems:
        with self._loading:
            if (key := (job.id.dataset, job.settings)) not in self._loaded:
                self._loaded[key] = _load(job)
            whole = self._loaded[key]
        if job.users is None:
            return whole
        inside: list[Task] = []
        outside = list(whole.left_out)
        for task in whole.tasks:
            (inside if task.case.problem.user in job.users else outside).append(task)
        return whole._replace(tasks=inside, left_out=outside)

    def every_task(self, job: Job) -> list[Task]:
        """Return a cell's tasks, and those that it leaves out."""
        problems = self.problems(job)
        return problems.tasks + problems.left_out


def _tasks(cases: list[Case], settings: Settings) -> Iterator[Task]:
    first = [Task(case, Phrases(case.problem)) for case in cases]
    yield from first
    for repeat in range(2, settings.repeats + 1):
        for case, phrases, *_ in first:
            order = case.random_order(f"\0{repeat}") if settings.shuffle else None
            if order:
                candidates = [case.problem.candidates[number - 1] for number in order]
                phrases = Phrases(replace(case.problem, candidates=candidates))
            yield Task(case, phrases, repeat, order)


def _load(job: Job) -> Problems:
    cases, settings = read_cases(job.dataset), job.settings
    if not (scorable := [case for case in cases if case.relevant]):
        raise RecpromptError(f"{job.dataset}: no problem has a relevant item, so none can score.")
    bias = Bias.of(cases[0].click_log)
    requests = count_requests(cases) if bias else []
    if settings.has_clicks:
        _check_bias(job, cases[0], bias)
        weights, share = user_weights({"": requests}), len(scorable) / len(cases)
        scorable = [
            replace(c, click_weights=(weights["", c.problem.user], share)) for c in scorable
        ]
    chosen = first_users(scorable, settings.users)
    if clash := settings.slices & {case.problem.user_type for case in chosen}:
        raise RecpromptError(
            f"{job.dataset}: the user type {min(clash)!r} has the name of a dataset or of "
            "the slice of all users, so reports could not tell them apart. Rename one."
        )
    others = {case.problem.user for case in scorable} - {case.problem.user for case in chosen}
    chance, random_scores = score_random_rankings(chosen, settings)
    return Problems(
        tasks=list(_tasks(chosen, settings)),
        left_out=list(_tasks([case for case in scorable if case.problem.user in others], settings)),
        nothing_relevant=sum(
            not case.relevant and case.problem.user not in others for case in cases
        ),
        retriever_order=any(case.retriever_order for case in cases),
        chance=chance,
        random_scores=random_scores,
        titles=cache(partial(packed_titles, chosen)),
        bias=bias,
        requests=requests,
        label_free=label_free_metrics(chosen, settings) if bias else (),
    )


def _check_bias(job: Job, case: Case, bias: Bias | None) -> None:
    if bias and bias.is_stated:
        return
    if isinstance(job.dataset, Dataset):
        advice = "Give it a position_bias above 0: a number, or a range such as (0.6, 1.2)."
    elif case.click_log:
        advice = HOW_TO_GET_A_BIAS
    else:
        advice = (
            "If its labels are clicks, make it with `recprompt prepare impressions` and a "
            "--position-bias above 0, or --shuffled-column. For other labels, use another metric."
        )
    raise RecpromptError(
        f"{job.dataset}: the metric 'clicks' needs the position bias, which is how much more "
        f"the top places are seen, and this dataset has none. {advice}"
    )
