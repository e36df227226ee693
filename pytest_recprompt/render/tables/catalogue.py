"""Every table of a report, in the order in which the page shows them."""

from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables import (
    accuracy,
    changes,
    costs,
    failures,
    models,
    published,
    race,
    repeats,
    segments,
)
from pytest_recprompt.render.tables.table import Table


def all_tables(grid: Grid) -> list[Table]:
    makers = (
        race.race_table,
        models.model_table,
        published.published_tables,
        accuracy.score_tables,
        changes.change_table,
        repeats.repeat_table,
        accuracy.gain_table,
        accuracy.mixed_model_table,
        costs.cost_tables,
        failures.failure_tables,
        costs.token_tables,
        accuracy.slice_tables,
        segments.segment_tables,
    )
    return [table for make in makers for table in make(grid)] if grid.prompts else []
