"""Tables and text in GitHub's Markdown."""

import html
import re
from collections.abc import Iterator, Sequence

from pytest_recprompt.render.tables.table import Entry, Table
from pytest_recprompt.text import printable

_ACTIVE = re.compile(
    r"""[\\`*\[\]|~$#]
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore inside a word is only text
    | :(?=\S) | (?<=www)\.  # links and emoji
    | ^= | ^[-+](?!\d) | (?<=^\d)[.)](?!\d)  # formulas and lists
    """,
    re.VERBOSE | re.IGNORECASE,
)


def escape(text: str) -> str:
    escaped = html.escape(_ACTIVE.sub(r"\\\g<0>", printable(text).strip()), quote=False)
    # GitHub notifies @name whatever escapes it, unless something stands between the two.
    return re.sub(r"(?<!\w)@(?=\w)", "@&#8288;", escaped)


def markdown(table: Table) -> str:
    lines = [f"**{escape(table.title)}**", "", *_table_lines(table), "", escape(table.caption), ""]
    return "\n".join(lines)


def _table_lines(table: Table) -> Iterator[str]:
    yield _line([escape(name) for name in table.header])
    yield _line([":--" if n < table.labels else "--:" for n in range(len(table.header))])
    for row in filter(None, (*table.rows, table.footer)):
        yield _line([_entry(entry) for entry in row])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _entry(entry: Entry) -> str:
    text = escape(entry.text) if entry.text != "-" else "-"
    text = f"<ins>{text}</ins>" if entry.best else f"**{text}**" if entry.high else text
    return f"{text}{escape(entry.mark)} {escape(entry.after)}".rstrip()
