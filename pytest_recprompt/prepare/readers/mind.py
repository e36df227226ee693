"""MIND, the Microsoft News Dataset. A user's interactions are the history, and then the clicks."""

import re

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.cleaning import clean
from pytest_recprompt.prepare.raw.downloads import Input
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.formats import open_headerless
from pytest_recprompt.prepare.raw.table import Rows, Table
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.source import Field, Impressions, Source, text_list
from pytest_recprompt.text import count

INPUTS = (Input("behaviors.tsv", r"behaviors\.tsv"), Input("news.tsv", r"news\.tsv"))

# A history has an order but no times, and comes before all of its user's impressions.
_CLICKS = r"""
    SELECT user, unnest(ids) AS item, unnest(range(-len(ids), 0))::VARCHAR AS time
    FROM (SELECT user, regexp_extract_all(history, '\S+') AS ids
          FROM (SELECT DISTINCT user, history FROM impressions))
    UNION ALL
    SELECT user, unnest(regexp_extract_all(offer, '(\S+)-1(?:\s|$)', 1)), time::VARCHAR
    FROM impressions
"""


# Here each history is dated just before the first impression that has it.
_EVENTS = r"""
    SELECT user, unnest(ids) AS item, (time + unnest(range(-len(ids), 0)) / 1e4)::VARCHAR AS time
    FROM (SELECT user, regexp_extract_all(history, '\S+') AS ids, min(time) AS time
          FROM impressions GROUP BY user, history)
    UNION ALL
    SELECT user, unnest(regexp_extract_all(offer, '(\S+)-1(?:\s|$)', 1)), time::VARCHAR
    FROM impressions
"""
_SHOWN = r"""
    SELECT id, user, time::VARCHAR AS time, unnest(offers) AS offer,
        generate_subscripts(offers, 1)::VARCHAR AS position
    FROM (SELECT id, user, time, regexp_extract_all(offer, '\S+') AS offers FROM impressions)
"""
_FIELDS = {
    "category": Field("c1", clean),
    "subcategory": Field("c2", clean),
    "abstract": Field("c4", clean),
}


def is_behaviors(file: RawFile) -> bool:
    return bool(re.match(r"\s*\d+\tU\d+\t\d+/\d+/\d{4} [^\t]+\t", file.start))


def read(work: Workspace, behaviors: RawFile, news: RawFile) -> Source:
    _load_impressions(work, behaviors)
    work.db.execute(r"""
        CREATE VIEW passed_over AS
        SELECT user, time, regexp_extract_all(offer, '(\S+)-0(?:\s|$)', 1) AS items FROM impressions
    """)
    return Source(
        log=_derived(work, behaviors, _CLICKS).select(user="user", item="item", time="time"),
        catalogue=_catalogue(work, news),
        fields=_FIELDS,
        item="news",
        shown="passed_over",
        row="click",
    )


def read_impressions(work: Workspace, behaviors: RawFile, news: RawFile | None) -> Impressions:
    if news is None:
        raise RecpromptError(f"{behaviors} has no titles. Give news.tsv after it.")
    _load_impressions(work, behaviors)
    return Impressions(
        log=_derived(work, behaviors, _SHOWN).select(
            **{name: name for name in ("user", "time", "position")},
            **dict.fromkeys(("segments", "context", "cells"), text_list()),
            request="id",
            item="offer[:-3]",
            label="offer[-1]",
        ),
        events=_derived(work, behaviors, _EVENTS).select(user="user", item="item", time="time"),
        catalogue=_catalogue(work, news),
        fields=_FIELDS,
        item="news",
    )


def _derived(work: Workspace, behaviors: RawFile, query: str) -> Table:
    return Table(work, behaviors, "TSV", [], query, trim=False)


def _catalogue(work: Workspace, news: RawFile) -> Rows:
    # id, category, subcategory, title, abstract, URL and two lists of entities
    return open_headerless(work, news, "\t", 8).select(id="c0", title="c3")


def _load_impressions(work: Workspace, behaviors: RawFile) -> None:
    time = "epoch(try_strptime(c2, ['%m/%d/%Y %I:%M:%S %p', '%m/%d/%Y %H:%M:%S']))"
    open_headerless(work, behaviors, "\t", 5).scan(
        {"id": "c0", "user": "c1", "time": time, "history": "c3", "offer": "c4"},
        "CREATE TABLE impressions AS FROM raw",
    )
    total, untimed, unlabelled = work.row(r"""
        SELECT count(*),
            min(coalesce(id, '')) FILTER (time IS NULL),
            min(coalesce(id, '')) FILTER (NOT regexp_full_match(offer, '(\s*\S+-[01]\b)*\s*'))
        FROM impressions
    """)
    if untimed is not None:
        raise RecpromptError(
            f"{behaviors}: impression {untimed[:40]!r} has no time like 11/12/2019 2:14:46 PM."
        )
    if unlabelled is not None:
        raise RecpromptError(
            f"{behaviors}: impression {unlabelled[:40]!r} does not say what was clicked. "
            "MIND's test split has no labels: use the training or the validation split."
        )
    work.notes.append(f"{behaviors.short_name}: {count(total, 'impression')}")
