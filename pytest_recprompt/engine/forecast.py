"""From a cell's missing requests to its calls and tokens, and what could make them differ."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_recprompt.engine.estimates import Estimator, Kind, size_of
from pytest_recprompt.engine.ranges import Bounds, Mean
from pytest_recprompt.engine.sources import Request, Tokens
from pytest_recprompt.llm.cache_marks import expected_use
from pytest_recprompt.llm.prices import (
    budget_price,
    cache_factors,
    cache_premium,
    listed_id,
    shortest_cached,
)

FILLER = "~"
"""What a made-up reply is filled with, so that its share of a later request can be counted."""

# Assumed, as a share of the mean: how much a reply's length varies, and how much a rate does.
_LENGTH_SPREAD, _RATE_SPREAD = 1.0, 0.25

_Figure = str | Kind


class Totals(NamedTuple):
    calls: float
    retries: float
    input: float
    output: float
    billed_input: float
    """The input, in which a token of a long request counts by its higher price."""
    billed_output: float
    cache: float = 1
    """The factor by which reads from the cache and writes to it change the input's cost."""


class Forecast:
    """The sums of a cell's missing requests. Tokens are put on them once all are known."""

    def __init__(self, path: Path = Path()) -> None:
        self.estimator: Estimator | None = None
        self.calls = 0
        self.is_guessed = True
        self._path, self._problems = path, 0
        self._counts, self._bytes, self._filler = Counter[Kind](), Counter[Kind](), Counter[Kind]()
        self._cache_premium = 0.0  # bytes
        self._billed_bytes: dict[_Figure, float] = defaultdict(float)
        self._billed_counts: dict[_Figure, float] = defaultdict(float)
        """As `_bytes` and `_counts`, with a long request counted by its higher price."""
        self._unseen: Tokens = 0, 0
        self._openers: list[int] = []
        """The size of the first request of each problem that is taken to go like the others."""

    def add_problem(self, requests: Sequence[Request]) -> None:
        if not requests or not self.estimator:
            return
        self.calls += len(requests)
        self._problems += 1
        for request in requests:
            self._counts[kind := Kind.of(request)] += 1
            self._bytes[kind] += (size := size_of(request.messages))
            self._add_billed(kind, size)
            self._filler[kind] += sum(
                one["content"].count(FILLER * 8) * 8 for one in request.messages
            )
        if len(requests) > 1 and (tokens := shortest_cached(model := self.estimator.model)):
            shortest = tokens / self.estimator.tokens_per_byte(self._path).value
            use = expected_use([(one.messages, one.settings) for one in requests], shortest)
            self._cache_premium += cache_premium(model, *use)

    def add_like_recorded(self, first: Request) -> bool:
        """Count a problem that cannot be followed, if the cell's recorded ones show how it goes."""
        if not (self.estimator and self.estimator.own("problem calls", self._path)):
            return False
        self.calls += 1
        self._problems += 1
        self._openers.append(size := size_of(first.messages))
        self._add_billed("openers", size)
        return True

    def _add_billed(self, group: _Figure, size: int) -> None:
        assert self.estimator
        model, tokens = (
            self.estimator.model,
            size * self.estimator.tokens_per_byte(self._path).value,
        )
        short, long = budget_price(model), budget_price(model, tokens)
        self._billed_bytes[group] += size * (
            long[0] / short[0] if short and long and short[0] else 1
        )
        self._billed_counts[group] += long[1] / short[1] if short and long and short[1] else 1

    def add_unseen(self, tokens: Tokens) -> None:
        """Count a ranker's request, of which only rough token counts are known."""
        self.calls += 1
        self._unseen = self._unseen[0] + tokens[0], self._unseen[1] + tokens[1]

    def totals(self, attempts: int) -> tuple[Totals, list[tuple[Hashable, Totals, Totals]]]:
        """Return what is expected, and each cause of error with the totals at its two bounds."""
        figures = self._figures(attempts)
        self.is_guessed = not any(mean.users for mean, _ in figures.values())
        usual = {figure: bounds.value for figure, (_, bounds) in figures.items()}
        extremes: list[tuple[Hashable, Totals, Totals]] = []
        for figure, (mean, bounds) in figures.items():
            # What was assumed or borrowed is taken to be wrong in all cells alike.
            name = figure.name if isinstance(figure, Kind) else figure.split()[0]
            cause = name, mean.users and self._path
            low, high = (self._totals(usual | {figure: one}, usual) for one in bounds[::2])
            extremes.append((cause, low, high))
        return self._totals(usual, usual), extremes

    def _figures(self, attempts: int) -> dict[_Figure, tuple[Mean, Bounds]]:
        path, coming = self._path, self._problems or self.calls
        if not (estimator := self.estimator):
            read, written = map(Mean, self._unseen)
            return {
                "input": (read, read.of_amount(_RATE_SPREAD, coming)),
                "output": (written, written.of_amount(_LENGTH_SPREAD, coming)),
            }
        tokenizer, retries = estimator.tokens_per_byte(path), estimator.retries(path)
        figures: dict[_Figure, tuple[Mean, Bounds]] = {
            "tokenizer": (tokenizer, tokenizer.of_amount(_RATE_SPREAD, coming)),
            "retries": (retries, retries.of_count(attempts - 1, coming)),
        }
        for kind in self._counts:
            mean = estimator.reply_tokens(kind, path)
            # A server may not keep to the limit.
            most = max(kind.limit, mean.value)
            figures[kind] = mean, mean.of_amount(_LENGTH_SPREAD, coming).within(0, most)
        for name in ("problem calls", "problem input", "problem output") if self._openers else ():
            mean = estimator.own(name, path) or Mean(0)
            figures[name] = mean, mean.of_amount(_LENGTH_SPREAD, len(self._openers))
        if estimator.model.price is None:  # a declared price applies to all tokens
            expected = Mean(1 + self._cache_premium / (self._bytes.total() or 1))
            mean = estimator.own("cache", path) or expected
            read_rate, write_rate, _ = cache_factors(listed_id(estimator.model))
            bounds = mean.of_amount(_RATE_SPREAD, coming).within(read_rate, write_rate)
            figures["cache"] = mean, bounds
        return figures

    def _totals(self, figures: Mapping[_Figure, float], usual: Mapping[_Figure, float]) -> Totals:
        if not self.estimator:
            tokens = figures["input"], figures["output"]
            return Totals(self.calls, 0, *tokens, *tokens)
        turns = [kind for kind in self._counts if kind.name == "turn"]
        said, planned = (sum(self._counts[k] * one[k] for k in turns) for one in (figures, usual))
        growth = said / planned - 1 if planned else 0  # longer replies make longer requests
        calls = len(self._openers) * figures.get("problem calls", 0)
        size = sum(self._openers) * figures.get("problem input", 0)
        output, retries = len(self._openers) * figures.get("problem output", 0), 0.0
        billed_size = self._billed_bytes["openers"] * figures.get("problem input", 0)
        billed_output = self._billed_counts["openers"] * figures.get("problem output", 0)
        for kind, count in self._counts.items():
            times = 1 + figures["retries"] * (kind.name == "ranking")
            calls, retries = calls + times * count, retries + (times - 1) * count
            grown = 1 + growth * self._filler[kind] / self._bytes[kind]
            size += times * grown * self._bytes[kind]
            billed_size += times * grown * self._billed_bytes[kind]
            output += times * count * figures[kind]
            billed_output += times * self._billed_counts[kind] * figures[kind]
        read, billed_input = size * figures["tokenizer"], billed_size * figures["tokenizer"]
        cache = figures.get("cache", 1)
        return Totals(calls, retries, read, output, billed_input, billed_output, cache)
