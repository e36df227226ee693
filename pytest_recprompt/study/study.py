"""`Study`: a grid of cells, to run from pytest or from Python."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_recprompt.analysis.run import Claim
from pytest_recprompt.data.dataset import Dataset
from pytest_recprompt.engine.job import Mode
from pytest_recprompt.engine.ranker import Ranker
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.prompt import Prompt
from pytest_recprompt.scores.metrics import PAPER_METRICS, CustomMetric, Metric
from pytest_recprompt.study.design import Cell, Design
from pytest_recprompt.study.gates import Expectation
from pytest_recprompt.text import without_ci_commands

if TYPE_CHECKING:
    from pytest_recprompt.study.improving import Improvement
    from pytest_recprompt.study.planning import Plan
    from pytest_recprompt.study.result import StudyResult

_Test = TypeVar("_Test", bound=Callable[..., Any])


class Study:
    """Every prompt on every model and dataset, and every ranker on every dataset.

    A model may be just its litellm id. Datasets are relative to the file that makes the study.
    `metrics` are names such as "ndcg@10", or functions with `@metric`; the first leads the report.
    `users` takes the first so many of each user type. `baseline` is the prompt that reports
    compare the others with: the paper's, or the first of a study of rankers alone.
    `repeats` asks each problem so many times; with `shuffle`, each later time in a random order.
    `margin` is how far behind the most accurate option the report's cheapest pick may be.
    `exclude` leaves out the cells for which it is true, and `silence` some kinds of warning.

        study = Study("shop", prompts=[mine], models=["gpt-4.1-mini"], datasets=["shop.jsonl"])
    """

    def __init__(
        self,
        name: str,
        *,
        prompts: Iterable[Prompt | Ranker],
        models: Iterable[Model | str] = (),
        datasets: Iterable[str | os.PathLike[str] | Dataset],
        k: int = 3,
        metrics: Iterable[Metric | CustomMetric] = PAPER_METRICS,
        users: int | None = None,
        repeats: int = 1,
        shuffle: bool = False,
        baseline: Prompt | Ranker | None = None,
        margin: float | str | None = None,
        exclude: Callable[[Cell], object] | None = None,
        silence: Iterable[str] = (),
    ) -> None:
        self.name, self.k = name, k
        caller = sys._getframe(1)
        file = Path(caller.f_globals.get("__file__") or "<notebook>").absolute()
        self._design = Design(
            name,
            (file, caller.f_lineno),
            prompts,
            models,
            datasets,
            k,
            users,
            baseline,
            exclude,
            metrics,
            silence,
            repeats,
            shuffle,
            margin,
        )

    def run(
        self,
        *,
        record: Mode = "none",
        budget: float | None = None,
        batch: bool = False,
        root: str | os.PathLike[str] = ".",
        only: Callable[[Cell], object] | None = None,
    ) -> "StudyResult":
        """Run the cells, by default from their recordings, and return the results.

        `record="new_episodes"` buys the calls that are missing and `"rewrite"` buys all anew, for
        at most `budget` USD. `root` is the folder that holds `cassettes/`. `only` picks the cells
        for which it is true. If a cell fails, RecpromptError is raised once the others are done.
        `batch=True` buys the missing calls through the providers' batch APIs, and waits for them.

            result = study.run(record="new_episodes", budget=5)
        """
        from pytest_recprompt.study.evaluator import Evaluator
        from pytest_recprompt.study.result import StudyResult

        design = self._design
        evaluator = Evaluator.for_study(design, Path(root), record, budget, batch)
        if batch:  # what cannot go in a batch is not bought at the ordinary price
            evaluator.mode = "none"
        evaluator.check_prices(jobs := design.select(only))
        with evaluator.billed():
            passes, errors, _ = evaluator.run(jobs)
        if errors:
            raise evaluator.failure(design, errors, len(jobs))
        return StudyResult(design, evaluator, passes)._warned()

    def race(
        self,
        *,
        record: Mode = "none",
        budget: float | None = None,
        batch: bool = False,
        root: str | os.PathLike[str] = ".",
        only: Callable[[Cell], object] | None = None,
    ) -> "StudyResult":
        """Run the options on more and more users, and stop those that fall behind.

        An option is a prompt on a model, or a ranker. It stops once it can be neither the most
        accurate nor the cheapest within the margin. The arguments are those of `run`, less
        "rewrite". With both `record` and `batch`, what cannot go in a batch is recorded in the
        ordinary way. If the budget or the recordings run out after the first round, the result
        is that of the last whole round, with a warning.

            print(study.race(record="new_episodes", budget=20))
        """
        from pytest_recprompt.study.racing import race_study

        return race_study(self._design, record, budget, batch, Path(root), only)._warned()

    def improve(
        self,
        prompt: Prompt,
        *,
        writer: Model | str,
        model: Model | str | None = None,
        holdout: float = 0.5,
        generations: int = 5,
        record: Mode = "none",
        budget: float | None = None,
        batch: bool = False,
        root: str | os.PathLike[str] = ".",
    ) -> "Improvement":
        """Search for a better text for a prompt file, and test it on users that are held out.

        `writer` rewrites the text in the file's Jinja blocks, or with no block its system text.
        The rewrites compete in the first metric on the study's one model, or on `model`. A share
        `holdout` of the users meets only the original and one finalist, and gives the verdict.
        `generations` and the budget end the search. The other arguments are those of `race`.

            found = study.improve(prod, writer="gpt-6-luna", record="new_episodes", budget=20)
            found.verdict, found.gain, found.interval
        """
        from pytest_recprompt.study.evaluator import Evaluator
        from pytest_recprompt.study.improving import Search

        evaluator = Evaluator.for_study(self._design, Path(root), record, budget, batch)
        return Search(self._design, evaluator, prompt, writer, model, holdout).run(generations)

    def plan(
        self,
        *,
        record: Mode = "new_episodes",
        root: str | os.PathLike[str] = ".",
        only: Callable[[Cell], object] | None = None,
    ) -> "Plan":
        """Estimate the calls, tokens and cost that `run` would buy. Nothing is called.

        It also says whether the users are enough for each gate that has been declared.
        `print(study.plan())` shows it all, and `study.plan().cost` is in USD.
        """
        from pytest_recprompt.study.evaluator import Evaluator
        from pytest_recprompt.study.planning import make_plan

        design = self._design
        evaluator = Evaluator.for_study(design, Path(root), record)
        plans = evaluator.plan(dict.fromkeys(design.select(only), record))
        if errors := {job.id: plan.error for job, plan in plans.items() if plan.error}:
            raise evaluator.failure(design, errors, len(plans))
        gates = [gate for declaration in design.declarations for gate in declaration.claims()]
        return make_plan(evaluator, plans, {design: gates})

    def parametrize(self, test: _Test) -> _Test:
        """Run the test once for each cell, which it takes as its `cell` argument."""
        # An eval file can be imported without pytest, and its tests are then plain functions.
        if pytest := sys.modules.get("pytest"):
            design = self._design
            cells = [
                pytest.param(
                    design.cells[name],
                    id=without_ci_commands(str(name)),
                    marks=pytest.mark.recprompt(design=design, job=job),
                )
                for name, job in design.jobs.items()
            ]
            pytest.mark.parametrize("cell", cells)(test)
        return test

    def expect(
        self,
        prompt: Prompt | Ranker,
        *,
        model: Model | str | None = None,
        dataset: str | None = None,
        user_type: str | None = None,
        metric: Metric | CustomMetric | None = None,
        where: Mapping[str, str | int] | None = None,
        by: str | None = None,
    ) -> Expectation:
        """Start a gate on one prompt. It covers all models, datasets and users unless narrowed.

        `metric` is by default the study's first. `where={"country": "JP"}` judges one segment, and
        `by="country"` asks the claim to hold in each.

            test_wins = study.expect(new, user_type="light").beats(old)
        """
        design = self._design
        model = model.name if isinstance(model, Model) else model
        design.check_known(prompt=design.name_of(prompt), model=model, dataset=dataset)
        for option, name in {"user_type": user_type, "by": by}.items():
            if not isinstance(name, str | None):
                raise design.error(f"{option}= is one name, not {name!r}")
        cells = [
            cell
            for cell in design.cells
            if cell.prompt == prompt.name
            and (model is None or cell.model in (None, model))
            and dataset in (None, cell.dataset)
        ]
        scope = Claim(
            relation="beats",
            pairs=[],
            user_type=user_type,
            where=self._segments(where or {}),
            by=by,
            metric=design.gate_metric(metric),
        )
        return Expectation(design, cells, model, scope)

    def __repr__(self) -> str:
        return f"Study({self.name!r})"

    def _segments(self, where: Mapping[str, str | int]) -> dict[str, str]:
        """Return the values as text, as a dataset has them."""
        if not isinstance(where, Mapping) or not all(
            isinstance(name, str) and isinstance(value, str | int) for name, value in where.items()
        ):
            example = '{"country": "JP"}'
            raise self._design.error(f"where= has one value a segment, like {example}: {where!r}")
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in where.items()
        }
