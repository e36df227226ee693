"""Made-up logs and catalogues, and `recprompt prepare` on them."""

import csv
import io
import json
import random

from click.testing import CliRunner
from project import read_lines

from pytest_recprompt.cli.main import main

START, HOUR = 1_600_000_000, 3600
ITEMS = [(f"{n:03}", f"Café {n % 70}, The", "Comedy") for n in range(90)]


def make_log(sizes):
    """Rows of (user, item, rating, seconds). Each three of a user's rows share a time."""
    draw = random.Random(0)
    return [
        (f"u{user}", f"{item:03}", draw.choice([2.0, 3.5, 4.0, 5.0]), START + n // 3 * 81 * HOUR)
        for user, size in enumerate(sizes)
        for n, item in enumerate(draw.sample(range(90), size))
    ]


LOG = make_log([5, 6, 9, 11, 12, 30, 31, 60] * 3)
LOG_NAMES = ("user_id", "item_id", "rating", "timestamp")
ITEM_NAMES = ("item_id", "title", "genres")


def as_csv(names, rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([names, *rows])
    return text.getvalue()


def as_json(rows, write=json.dumps):
    return "".join(write(row) + "\n" for row in rows)


def records(names, rows):
    return [dict(zip(names, row, strict=True)) for row in rows]


class Preparer:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out.jsonl"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run(self, *arguments):
        arguments = ["prepare", *map(str, arguments), "-o", str(self.out)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def table(self, *options, log=LOG, items=ITEMS):
        """The log and the items are rows, or a file's whole content."""
        log = as_csv(LOG_NAMES, log) if isinstance(log, list) else log
        items = as_csv(ITEM_NAMES, items) if isinstance(items, list) else items
        paths = [self.write("log.csv", log), *([self.write("items.csv", items)] if items else [])]
        return self.run("table", *paths, *options)

    def problems(self, result):
        assert result.exit_code == 0, result.output
        return read_lines(self.out)[1:]

    def refusal(self, run):
        """The message, once it is seen that an older output is left as it was."""
        self.out.write_text("old")
        result = run()
        assert (result.exit_code, self.out.read_text()) == (2, "old"), result.output
        return result.output
