"""MIND, the Microsoft News Dataset. A user's interactions are the history, and then the clicks."""

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.cleaning import clean
from pytest_recprompt.prepare.raw.delimited import open_bare
from pytest_recprompt.prepare.raw.downloads import Part
from pytest_recprompt.prepare.raw.file import RawFile
from pytest_recprompt.prepare.raw.table import Table
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.source import Field, Source
from pytest_recprompt.text import count

PARTS = (Part("behaviors.tsv", r"behaviors\.tsv"), Part("news.tsv", r"news\.tsv"))

# A history has an order but no times, and comes before all of its user's impressions.
_CLICKS = r"""
    SELECT user, unnest(ids) AS item, unnest(range(-len(ids), 0))::VARCHAR AS time
    FROM (SELECT user, regexp_extract_all(history, '\S+') AS ids
          FROM (SELECT DISTINCT user, history FROM impressions))
    UNION ALL
    SELECT user, unnest(regexp_extract_all(offer, '(\S+)-1(?:\s|$)', 1)), time::VARCHAR
    FROM impressions
"""


def read(work: Workspace, behaviors: RawFile, news: RawFile) -> Source:
    _load_impressions(work, behaviors)
    work.db.execute(r"""
        CREATE VIEW passed_over AS
        SELECT user, time, regexp_extract_all(offer, '(\S+)-0(?:\s|$)', 1) AS items FROM impressions
    """)
    # id, category, subcategory, title, abstract, URL and two lists of entities
    catalogue = open_bare(work, news, "\t", 8)
    return Source(
        log=Table(work, behaviors, "TSV", [], _CLICKS).select(
            user="user", item="item", time="time"
        ),
        catalogue=catalogue.select(id="c0", title="c3"),
        fields={
            "category": Field("c1", clean),
            "subcategory": Field("c2", clean),
            "abstract": Field("c4", clean),
        },
        item="news",
        shown="passed_over",
        row="click",
    )


def _load_impressions(work: Workspace, behaviors: RawFile) -> None:
    time = "epoch(try_strptime(c2, ['%m/%d/%Y %I:%M:%S %p', '%m/%d/%Y %H:%M:%S']))"
    open_bare(work, behaviors, "\t", 5).scan(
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
