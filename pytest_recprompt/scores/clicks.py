"""The `clicks` metric: the clicks that a request would get if it were shown in another order.

It is the inverse-propensity estimate under the position-based model (Joachims et al., WSDM 2017).
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Self

import msgspec

from pytest_recprompt.data.clicks import ClickLog
from pytest_recprompt.data.problem import Case

CLICKS = "clicks"
HOW_TO_GET_A_BIAS = (
    "Prepare the log again with --position-bias (a number, or a range such as 0.6..1.2), or "
    "measure it with --shuffled-column. Recordings stay valid."
)
_NEXT_TO_NONE = 0.1  # a slope: the tenth place then gets four fifths of the first's clicks

Curve = float | tuple[float, ...]
"""The probability of seeing each place, or a bias b, where place p has p ** -b."""

_Member = tuple[str, str]  # a dataset and a user
_Segments = Sequence[tuple[str, str | None]]
_Positive = Annotated[int, msgspec.Meta(ge=1)]
Clicked = tuple[tuple[_Positive, _Positive | None, _Positive], ...]
"""For each clicked candidate: where it was shown, where a ranking puts it, and its grade."""


def seen(curve: Curve, place: int | None) -> float:
    """Return the probability that users look at a place. What is not ranked is not seen."""
    if place is None:
        return 0.0
    if isinstance(curve, tuple):
        return curve[min(place, len(curve)) - 1]
    return float(place**-curve)


def clicks(clicked: Iterable[tuple[int, int | None, float]], curve: Curve) -> float:
    """Return the estimate. Dividing it by an ideal or by the weights would undo the correction."""
    return sum(grade * (seen(curve, now) / seen(curve, shown)) for shown, now, grade in clicked)


def place_clicks(
    relevant: Iterable[tuple[int, int]], positions: Sequence[int], ranking: Sequence[int]
) -> Clicked:
    """Locate the clicks, which are given as candidate numbers and grades, in a ranking.

    The ranking fills the places that the candidates had, so a gap between them stays a gap.
    """
    places = dict(zip(ranking, sorted(positions), strict=False))
    return tuple((positions[n - 1], places.get(n), grade) for n, grade in sorted(relevant))


class Bias(msgspec.Struct, frozen=True, omit_defaults=True):
    """The position bias that a dataset's clicks are corrected for."""

    curves: Annotated[tuple[Curve, ...], msgspec.Meta(min_length=1)]
    """Scores use the first. A range has its middle, and then its ends."""
    is_stated: bool = True
    """If not, the curve is the log's own slope, which is about the steepest that it can be."""
    has_positions: bool = True
    """False for an older dataset, whose order stands in for positions and changes no verdict."""

    @classmethod
    def of(cls, log: ClickLog | None) -> Self | None:
        """Return None if the labels are not clicks, or if nothing says that the place matters."""
        if log and log.examination:
            return cls((log.examination,))
        if log and log.bias:
            low, high = log.bias
            return cls((low,) if low == high else (round((low + high) / 2, 9), low, high))
        if log and log.slope and log.slope > _NEXT_TO_NONE:
            return cls((log.slope,), is_stated=False, has_positions=log.has_positions)
        return None

    def joined(self, other: "Bias | None") -> "Bias":
        """Add a reference's curves, so that stating a smaller bias cannot let a change through."""
        if not other or not other.is_stated or other == self:
            return self
        return Bias(self.curves + other.curves, self.is_stated, self.has_positions)

    def __str__(self) -> str:
        biases = sorted({curve for curve in self.curves if not isinstance(curve, tuple)})
        ends = "..".join(f"{bias:g}" for bias in dict.fromkeys([*biases[:1], *biases[-1:]]))
        names = [f"a position bias of {ends}"] if biases else []
        if not (self.is_stated or self.curves[1:]):
            names = [f"the log's own slope of {ends}"]
        for curve in (curve for curve in self.curves if isinstance(curve, tuple)):
            start = ", ".join(f"{value:g}" for value in curve[:3])
            names.append(f"the examination curve {start}{', ...' if curve[3:] else ''}")
        return " or ".join(names)


class Logged(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a row of results holds about a request from a click log."""

    clicked: Clicked
    positions: tuple[_Positive, ...] = ()
    """Where each candidate was shown."""
    user_weight: float | None = None
    problem_weight: float | None = None
    """A request without a click has no row. Times these, the rows' `clicks` have the mean over all
    users, or over all requests. Both are None unless the study has that metric."""


class Requests(msgspec.Struct, frozen=True):
    """How many requests each user made in one combination of segments, with a click or without."""

    labels: dict[str, str]
    total: dict[str, int]
    clicked: dict[str, int]


def count_requests(cases: Iterable[Case]) -> list[Requests]:
    groups: dict[tuple[tuple[str, str], ...], Requests] = {}
    for case in cases:
        problem = case.problem
        labels = {"dataset": case.dataset, "user_type": problem.user_type, **problem.segments}
        key = tuple((name, value) for name, value in labels.items() if value is not None)
        if key not in groups:
            groups[key] = Requests(dict(key), Counter(), Counter())
        groups[key].total[problem.user] += 1
        if case.relevant:
            groups[key].clicked[problem.user] += 1
    return [Requests(g.labels, dict(g.total), dict(g.clicked)) for g in groups.values()]


def count_by_user(
    requests: Mapping[str, Sequence[Requests]], within: _Segments = ()
) -> tuple[Counter[_Member], Counter[_Member]]:
    """Count each user's requests within these values of segments, and those with a click."""
    total, clicked = Counter[_Member](), Counter[_Member]()
    for dataset, groups in requests.items():
        for group in groups:
            if all(group.labels.get(name) == value for name, value in within):
                total.update({(dataset, user): n for user, n in group.total.items()})
                clicked.update({(dataset, user): n for user, n in group.clicked.items()})
    return total, clicked


def user_weights(
    requests: Mapping[str, Sequence[Requests]], within: _Segments = ()
) -> dict[_Member, float]:
    """Return each user's factor that makes requests without a click count as 0 in a mean.

    It is the share of their requests that have a click, times the share of users who have any.
    """
    total, clicked = count_by_user(requests, within)
    return {user: n / total[user] * len(clicked) / len(total) for user, n in clicked.items()}
