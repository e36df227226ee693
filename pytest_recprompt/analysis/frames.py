"""Rows as a pandas frame, and statsmodels' mixed model on it. Both are slow to import."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.metrics import PAPER_METRICS
from pytest_recprompt.scores.results import Result, in_order

_CELL_AND_USER = ["dataset", "model", "prompt", "user"]


def to_frame(rows: Sequence[Result]) -> pd.DataFrame:
    """A metric or a segment whose name is taken gets `score_` or `segment_` before it."""
    rows = sorted(rows, key=lambda r: in_order((r.dataset, r.model, r.prompt, r.user, r.id)))
    columns = {name: [getattr(row, name) for row in rows] for name in Result.__struct_fields__}
    for prefix, values in ("score_", columns["scores"]), ("segment_", columns["segments"]):
        for name in dict.fromkeys(name for named in values for name in named):
            is_taken = name in columns and (prefix == "segment_" or name not in PAPER_METRICS)
            columns[prefix * is_taken + name] = [named.get(name) for named in values]
    return pd.DataFrame(columns)


def fit_mixed_model(rows: Sequence[Result], formula: str, baseline: str) -> Any:
    """Fit by REML on each user's mean in each cell, and in each segment that the formula names."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    frame = to_frame(rows)
    used = [
        name for name in frame if re.search(rf"(?<![\w@]){re.escape(str(name))}(?![\w@])", formula)
    ]
    numbers = [name for name in used if pd.api.types.is_numeric_dtype(frame[name])]
    groups = list(dict.fromkeys([*_CELL_AND_USER, *(name for name in used if name not in numbers)]))
    try:
        means = frame.groupby(groups, dropna=False, as_index=False)[numbers].mean()
        means = means.dropna(subset=used)
        prompts = sorted(set(means["prompt"]), key=lambda name: (name != baseline, name))
        means["prompt"] = pd.Categorical(means["prompt"], prompts)
        quoted = re.sub(r"""(?<![\w'"])(\w+@\d+)""", r'Q("\1")', formula)
        return MixedLM.from_formula(quoted, means, groups=means["user"]).fit()
    except Exception as error:  # the formula is code, and its engine has errors of its own
        raise RecpromptError(
            f"Cannot fit {formula!r}: {error}\nThe columns are {', '.join(map(str, frame))}."
        ) from None
