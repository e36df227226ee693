"""Made-up logs and catalogues, and `recprompt prepare` on them."""

import csv
import io
import json
import random
import zipfile
from datetime import datetime, timedelta
from xml.sax.saxutils import escape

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


def as_workbook(**sheets):
    """The least of an .xlsx file, with cells typed as Excel types them."""

    def cell(value):
        if isinstance(value, datetime):
            return f'<c s="1"><v>{(value - datetime(1899, 12, 30)) / timedelta(days=1)}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c t="{"b" if isinstance(value, bool) else "n"}"><v>{value + 0}</v></c>'

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = f'<Relationship Id="{{}}" Type="{kind}/{{}}" Target="{{}}"/>'.format
    links = "".join(link(name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
    names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    root = link("book", "officeDocument", "xl/workbook.xml")
    files = {
        "_rels/.rels": f"<Relationships>{root}</Relationships>",
        "xl/workbook.xml": f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
        "xl/styles.xml": '<styleSheet><cellXfs><xf/><xf numFmtId="22"/></cellXfs></styleSheet>',
    }
    for name, rows in sheets.items():
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        files[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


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
