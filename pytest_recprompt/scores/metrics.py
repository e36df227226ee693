"""Ranking metrics, for one positive at `rank` (from 1)."""

import math
from collections.abc import Callable
from typing import Literal

Metric = Literal["ndcg", "hit"]


def ndcg(rank: int, k: int) -> float:
    return 1 / math.log2(rank + 1) if rank <= k else 0.0


def hit(rank: int, k: int) -> float:
    return 1.0 if rank <= k else 0.0


METRICS: dict[Metric, Callable[[int, int], float]] = {"ndcg": ndcg, "hit": hit}


def metric_label(metric: Metric, k: int) -> str:
    return f"{'nDCG' if metric == 'ndcg' else 'Hit'}@{k}"
