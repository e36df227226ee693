"""--recprompt-shard: one machine's share of the cells."""

import hashlib
import json
from collections.abc import Sequence

import pytest

from pytest_recprompt.analysis.run import Shards
from pytest_recprompt.plugin.marks import cell_of, claim_of, study_of


def split(items: Sequence[pytest.Item], number: int, count: int) -> tuple[Shards, set[pytest.Item]]:
    """The shard, and the tests that it leaves to the other shards or to the merge."""
    # In runs and not by turns: neighbours share a dataset, and calls that are then bought once.
    names = {
        item: (study_of(item).name, cell.dataset.name, cell._id.model or "", cell.prompt.name)
        for item in items
        if (cell := cell_of(item))
    }
    cells = sorted(set(names.values()))
    own = {cell for place, cell in enumerate(cells) if place * count // len(cells) == number - 1}
    selection = hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:12]
    others = {item for item, cell in names.items() if cell not in own}
    return (
        Shards(numbers=[number], count=count, selection=selection),
        others | set(filter(claim_of, items)),
    )
