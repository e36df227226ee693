"""Rows as a pandas frame, and statsmodels' mixed model on it. Both are slow to import."""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import pandas as pd

from pytest_recprompt.analysis.run import Run
from pytest_recprompt.analysis.table import ROW_FIELDS, SegmentLabel
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.clicks import CLICKS, user_weights
from pytest_recprompt.scores.metrics import PAPER_METRICS
from pytest_recprompt.scores.results import Result, in_order, user_weight

_CELL_AND_USER = ["dataset", "model", "prompt", "user"]


def to_frame(rows: Sequence[Result]) -> pd.DataFrame:
    """Return the rows. A metric or a segment whose name is taken gets `score_` or `segment_`."""
    rows = sorted(rows, key=_order)
    columns = {name: [getattr(row, name) for row in rows] for name in Result.__struct_fields__}
    if any(map(user_weight, rows)):
        for name in ("user_weight", "problem_weight"):
            columns[name] = [getattr(row.logged, name) for row in rows]
    for prefix, values in ("score_", columns["scores"]), ("segment_", columns["segments"]):
        for name in dict.fromkeys(name for named in values for name in named):
            is_taken = name in columns and (prefix == "segment_" or name not in PAPER_METRICS)
            columns[prefix + name if is_taken else name] = [named.get(name) for named in values]
    return pd.DataFrame(columns)


def fit_mixed_model(rows: Sequence[Result], formula: str, run: Run) -> Any:
    """Fit by REML on each user's mean in each cell, and in each segment that the formula names."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    frame = to_frame(rows)
    used = [
        name for name in frame if re.search(rf"(?<![\w@]){re.escape(str(name))}(?![\w@])", formula)
    ]
    if any(map(user_weight, rows)):
        frame[CLICKS] *= _click_weights(sorted(rows, key=_order), run, used)
    numbers = [name for name in used if pd.api.types.is_numeric_dtype(frame[name])]
    groups = list(dict.fromkeys([*_CELL_AND_USER, *(name for name in used if name not in numbers)]))
    try:
        means = frame.groupby(groups, dropna=False, as_index=False)[numbers].mean()
        means = means.dropna(subset=used)
        prompts = sorted(set(means["prompt"]), key=lambda name: (name != run.baseline, name))
        means["prompt"] = pd.Categorical(means["prompt"], prompts)
        quoted = re.sub(r"""(?<![\w'"])(\w+@\d+)""", r'Q("\1")', formula)
        return MixedLM.from_formula(quoted, means, groups=means["user"]).fit()
    except Exception as error:  # the formula is code, and its engine has errors of its own
        raise RecpromptError(
            f"Cannot fit {formula!r}: {error}\nThe columns are {', '.join(map(str, frame))}."
        ) from None


def _order(row: Result) -> list[str]:
    return in_order((row.dataset, row.model, row.prompt, row.user, row.id))


def _click_weights(rows: Sequence[Result], run: Run, columns: Sequence[object]) -> list[float]:
    """Return the factors that count requests without a click, within the columns' segments."""
    known = {*ROW_FIELDS, *(name for row in rows for name in row.segments)}
    names = [name for name in known if name in columns or f"segment_{name}" in columns]
    weights = cache(partial(user_weights, {row.dataset: run.requests[row.dataset] for row in rows}))
    return [
        weights(tuple((name, SegmentLabel(name)(row)) for name in names))[row.dataset, row.user]
        for row in rows
    ]
