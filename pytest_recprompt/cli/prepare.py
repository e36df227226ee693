"""`recprompt prepare`: raw data to a dataset."""

import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click
import duckdb

from pytest_recprompt.data import movielens
from pytest_recprompt.data.dataset import write_dataset
from pytest_recprompt.data.sampling import Protocol, sample
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.text import count


@click.command(context_settings={"show_default": True})
@click.argument("source", metavar="FORMAT", type=click.Choice(["movielens"], case_sensitive=False))
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The dataset file to write.",
)
@click.option("--users", default=Protocol.users, type=click.IntRange(1), help="Users of each type.")
@click.option("--seed", default=Protocol.seed, help="Decides the users, ties and negatives.")
@click.option(
    "--history",
    default=Protocol.history,
    type=click.IntRange(1),
    help="The most history items to show.",
)
@click.option(
    "--min-rating",
    default=Protocol.min_rating,
    type=click.FloatRange(0, 5),
    help="Take only users who gave their latest item this rating or more.",
)
@click.option(
    "--cut-light",
    is_flag=True,
    help="Make light users by cutting histories of 12 to 30 items. MovieLens has no others.",
)
def prepare(
    source: str,
    paths: tuple[Path, ...],
    output: Path,
    users: int,
    seed: int,
    history: int,
    min_rating: float,
    cut_light: bool,
) -> None:
    """Sample a dataset from raw data by the paper's protocol.

    FORMAT is movielens. PATH is the unpacked folder, or ratings.csv and then movies.csv.
    """
    protocol = Protocol(
        users=users, seed=seed, history=history, min_rating=min_rating, cut_light=cut_light
    )
    if output.suffix.lower() == ".csv" or any(output.resolve() == p.resolve() for p in paths):
        raise RecpromptError(f"{output}: a dataset is JSON Lines. Give -o a name ending in .jsonl.")
    with (
        tempfile.TemporaryDirectory() as spill,
        duckdb.connect(
            config={"temp_directory": spill, "autoinstall_known_extensions": False}
        ) as db,
    ):
        rows = movielens.read_movielens(db, paths)
        click.echo(f"Read {count(rows.read, 'row')}.")
        for cause, dropped in rows.dropped.items():
            click.echo(f"  dropped {dropped:,} that {cause}")
        drawn = sample(db, protocol)
    header = {**movielens.WORDS, "source": source, "settings": asdict(protocol)}
    write_dataset(output, header, drawn.problems)

    taken = Counter(problem["user_type"] for problem in drawn.problems)
    click.echo(f"Wrote {count(taken.total(), 'user')} to {output}.")
    for user_type, eligible in drawn.eligible.items():
        click.echo(f"  {user_type}: {taken[user_type]:,} of {eligible:,} eligible")
    for cause, excluded in drawn.excluded.items():
        click.echo(f"  left out {excluded:,} who {cause}")
    for user_type in drawn.eligible:
        if taken[user_type] < users:
            found = count(taken[user_type], f"{user_type} user")
            click.echo(f"Warning: found {found}, fewer than the {users:,} asked for.", err=True)
