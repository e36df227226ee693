"""What stands behind each model's name: its id, its revision and its settings."""

import json
from collections.abc import Iterator

from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table

_DEFAULT_TEMPERATURE = (
    "A temperature that is marked as the default was not sent to a model that refuses one."
)


def model_table(grid: Grid) -> Iterator[Table]:
    models, rows = grid.report.models, []
    for model in models:
        settings = [
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            + (" (default)" if name in model.defaults else "")
            for name, value in model.settings.items()
        ]
        rows.append(
            [
                Entry(model.name),
                Entry(model.id or "a function of your own"),
                Entry(model.revision) if model.revision else MISSING,
                Entry(", ".join(settings)) if settings else MISSING,
            ]
        )
    if rows:
        caption = _DEFAULT_TEMPERATURE if any(model.defaults for model in models) else ""
        yield Table("models", "Models", caption, ["model", "id", "revision", "settings"], rows, 4)
