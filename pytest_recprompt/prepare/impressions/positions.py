"""Find where a log's items were shown, and measure how clicks fall with the place."""

from collections.abc import Sequence
from typing import Any

from pytest_recprompt.data.clicks import MAX_BIAS, LoggedRequest, click_rates, fit_slope
from pytest_recprompt.data.lines import MAX_POSITION
from pytest_recprompt.errors import RecpromptError, warn
from pytest_recprompt.prepare.logs import NEARLY_ALL, ImpressionLog
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.text import count

_FEWEST_SHUFFLED = 30  # requests with a click; from fewer, the slope's error is itself unsure


class Positions:
    """Turns the log's positions into places from 1, and measures the clicks at each place."""

    def __init__(self, work: Workspace, log: ImpressionLog) -> None:
        self._work, self._log = work, log
        work.begin("Measuring clicks by place")
        rows = work.rows("""
            SELECT shuffled, list(position), list(position) FILTER (grade > 0) FROM (
                SELECT key, shuffled, min(position) AS position, max(grade) AS grade
                FROM loaded JOIN measured USING (key) GROUP BY key, shuffled, id
            ) WHERE position >= 0 AND position % 1 = 0 GROUP BY key, shuffled ORDER BY key
        """)
        work.db.execute("DROP TABLE loaded")
        starts = [min(positions) for _, positions, _ in rows]
        zeros, ones = starts.count(0), starts.count(1)
        self._from_zero = zeros > NEARLY_ALL * (zeros + ones)
        if self._from_zero:
            work.notes.append("positions count from 0, and are stored from 1")
        elif zeros > ones / 100:
            warn(
                f"{log.file}: positions start at 0 in {zeros / (zeros + ones):.0%} of the "
                "requests, and at 1 in the others. Both were taken as the first place."
            )
        self._ordinary: list[LoggedRequest] = []
        self._shuffled: list[LoggedRequest] = []
        for is_shuffled, positions, clicked in rows:
            places = self.places(positions)
            request = (
                tuple(sorted(places[p] for p in positions)),
                tuple(sorted(places[p] for p in clicked or ())),
            )
            (self._shuffled if is_shuffled else self._ordinary).append(request)

    def places(self, positions: Sequence[float]) -> dict[float, int]:
        """Map each of one request's positions to its place. Gaps between them are kept."""
        if "position" not in self._log.rows.columns:  # they are the rows' numbers in the file
            return {position: place for place, position in enumerate(sorted(positions), 1)}
        shift = self._from_zero or 0 in positions
        return {position: min(int(position) + shift, MAX_POSITION) for position in positions}

    def header(self) -> dict[str, Any]:
        """Return the header's keys about clicks, and describe them in the summary."""
        notes, settings = self._work.notes, self._work.settings
        bias = settings.position_bias
        if bias == (0, 0):
            notes.append("the labels are judgments, which do not depend on the place")
            return {"position_bias": 0}
        requests = self._ordinary or self._shuffled
        rates, slope = click_rates(requests), fit_slope(requests)
        header: dict[str, Any] = {
            "click_rates": rates,
            "click_slope": slope and round(slope.value, 2),
        }
        first = [f"{rate:.1%} at {n}" for n, rate in enumerate(rates, 1) if rate is not None][:5]
        notes.append(f"click rate by place: {', '.join(first) or 'unknown'}")
        if settings.examination:
            return header | {"examination": settings.examination}
        if "shuffled" in self._log.rows.columns:
            bias = self._measure_bias()
        elif not bias:
            notes.append(
                "users see the top places most. For the `clicks` metric to correct for that, give "
                "--position-bias or --shuffled-column. If the labels are judgments and not clicks, "
                "give --position-bias 0"
            )
            return header
        elif slope and bias[0] > slope.value + 3 * slope.error + 0.1:
            warn(
                f"{self._log.file}: a position bias of {bias[0]:g} is steeper than the fall of the "
                f"log's own clicks, which is {slope.value:.2f}. The true bias is seldom above "
                "that. Check --position-bias, and that the positions are those that users saw."
            )
        return header | {"position_bias": bias[0] if bias[0] == bias[1] else bias}

    def _measure_bias(self) -> tuple[float, float]:
        """Return the 95% interval of the slope of the shuffled requests' clicks."""
        shuffled = count(len(self._shuffled), "shuffled request")
        clicked = sum(bool(clicks) and len(places) > 1 for places, clicks in self._shuffled)
        if clicked < _FEWEST_SHUFFLED:
            raise RecpromptError(
                f"{self._log.file}: --shuffled-column marks {shuffled}, {clicked} with a click. "
                f"Measuring the position bias takes {_FEWEST_SHUFFLED} with a click, and is of "
                "use from a few hundred. Until then, give a range: --position-bias 0.6..1.2."
            )
        slope = fit_slope(self._shuffled)
        if not slope or not 0 < slope.interval[1] <= MAX_BIAS:
            raise RecpromptError(
                f"{self._log.file}: no position bias from 0 to {MAX_BIAS} fits the clicks of the "
                f"{shuffled}. Check that --position-column has the places after shuffling."
            )
        low, high = slope.interval
        self._work.notes.append(f"position bias: {low:g}..{high:g}, measured on {shuffled}")
        return low, high
