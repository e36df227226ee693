"""When and why each option of a race stopped."""

from collections.abc import Iterator

from pytest_recprompt.analysis.run import Stop, StopReason
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import Entry, Table
from pytest_recprompt.scores.results import option_name
from pytest_recprompt.text import usd

_LEGEND = (
    "A score is over the option's own users, so it compares only with those of as many users. "
    "A gap is on the users that both had."
)
_WHY: dict[StopReason, str] = {
    "behind": "",
    "margin": ": outside the margin",
    "no_cheaper": ", and no cheaper",
    "dearer": ", and a cheaper option is within the margin",
}


def race_table(grid: Grid) -> Iterator[Table]:
    report = grid.report
    if not (race := report.race):
        return
    stops = {stop.option: stop for stop in race.stops}
    ran = [row for option in (*race.still_in, *stops) if (row := grid.row(*option))]
    rows = []
    ran.sort(
        key=lambda row: ((row.prompt, row.model) in stops, -row.users, -row.scores[report.lead])
    )
    for row in ran:
        stop, score = stops.get(option := (row.prompt, row.model)), row.scores[report.lead]
        users = stop.users if stop else race.users
        rows.append(
            [
                Entry(option_name(option)),
                Entry(_outcome(stop) if stop else "not stopped" if race.finished else "still in"),
                Entry(f"{users:,}", users),
                Entry(f"{score:.3f}", score),
                Entry(usd(row.cost_per_1000), row.cost_per_1000),
            ]
        )
    yield Table(
        "race",
        "The race: when and why each option stopped",
        f"{_LEGEND} The margin is {race.margin:g}. USD/1k is the cost of 1,000 {report.unit}s.",
        ["option", "outcome", "users", report.label(report.lead), "USD/1k"],
        rows,
        labels=2,
    )


def _outcome(stop: Stop) -> str:
    return f"stopped {stop.gap:.3f} behind {option_name(stop.rival)}{_WHY[stop.why]}"
