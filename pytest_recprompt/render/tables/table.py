"""A table as plain text and numbers, and how it is written in Markdown and in LaTeX."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from pylatexenc import latexencode

from pytest_recprompt.analysis.stats.paired import Share
from pytest_recprompt.files import path_name
from pytest_recprompt.render.grid import RANKERS, WORSE, Grid
from pytest_recprompt.text import printable, signed, signed_percent

_MARKDOWN_SYNTAX = re.compile(
    r"""[\\`*\[\]|~$#]
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore inside a word is only text
    | :(?=\S) | (?<=www)\.  # links and emoji
    | ^= | ^[-+](?!\d) | (?<=^\d)[.)](?!\d)  # formulas and lists
    """,
    re.VERBOSE | re.IGNORECASE,
)
# What pylatexenc spells for LaTeX's default fonts. Its other spellings need packages.
_IN_DEFAULT_FONTS = re.compile(
    "(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])"
    f"[ -\u017f\u0391-\u03c9\u2013\u2014\u2018\u2019\u201c\u201d†‡•…€™{WORSE}]"
)
_SPELLINGS = {
    **{
        code: spelling
        for code, spelling in latexencode.get_builtin_uni2latex_dict().items()
        if _IN_DEFAULT_FONTS.match(chr(code))
    },
    # Braces stop ligatures, and keep what opens a row from being an argument of the \\ before.
    **{ord(sign): f"{{{sign}}}" for sign in "[]*'"},
    # The default fonts have other signs in the places of these.
    ord("|"): r"\textbar",
    ord("`"): r"\textasciigrave",
    ord('"'): r"\texttt{\char34}",
}
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _SPELLINGS)],
    unknown_char_policy=lambda sign: f"{{[U+{ord(sign):04X}]}}",
    unknown_char_warning=False,
)


class Entry(NamedTuple):
    """One place in a table. `mark` is raised beside its text, and `after` follows both."""

    text: str
    value: float | None = None
    """What the page sorts by."""
    mark: str = ""
    after: str = ""
    best: bool = False
    """Underlined."""
    high: bool = False
    """In bold."""
    tone: str = ""
    """Either "better" or "worse", by the paired test. The page colours no other entry."""


MISSING = Entry("-")
Columns = Mapping[str | None, Sequence[Entry]]
"""Columns with an entry for each prompt, by their headings. None stands for the rankers."""


def number(value: float | None, spec: str = ".3f") -> Entry:
    """Return an entry for a number, which is by default a score."""
    return MISSING if value is None else Entry(format(value, spec), value)


class Table(NamedTuple):
    name: str
    """The name of its files, without a suffix."""
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    labels: int = 1
    """How many columns, from the left, hold words and not numbers."""
    footer: Sequence[Entry] = ()
    segment: str | None = None
    """The name of the segment that it is about, if any."""
    weights: Sequence[float] = ()
    """How much each row matters, where not all fit. By default the first rows are kept."""
    optional: Sequence[int] = ()
    """The places of the columns that a narrow terminal may leave out, in that order."""
    leading: Sequence[int] = ()
    """The places of the columns that the page moves to the front, as a phone shows only a few."""
    is_grouped: bool = False
    """The first column names groups of rows, and the terminal prints each name once."""
    groups: Sequence[str] = ()
    """Headings that each span an equal share of the columns of numbers."""

    @property
    def full_header(self) -> list[str]:
        """The columns' names, each after its group's, for formats that have one row of headings."""
        names = list(self.header)
        for place in range(self.labels, len(names)) if self.groups else ():
            names[place] = f"{self.groups[(place - self.labels) // self.span]}: {names[place]}"
        return names

    @property
    def span(self) -> int:
        """How many columns each group has."""
        return (len(self.header) - self.labels) // len(self.groups)


class HasChange(Protocol):
    @property
    def difference(self) -> float | None: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...
    @property
    def relative(self) -> Share | None: ...


def change_texts(change: HasChange) -> tuple[str, str]:
    """Return a change and its interval. Those of `clicks` are percentages."""
    shown, spell = (change.relative, signed_percent) if change.relative else (change, signed)
    ends = [spell(end) for end in (shown.low, shown.high) if end is not None]
    return spell(shown.difference or 0), " to ".join(ends) or "-"


def prompt_table(grid: Grid, name: str, title: str, caption: str, columns: Columns) -> Table:
    """Return a table with a row for each prompt and ranker."""
    header = [grid.heading, *(heading or RANKERS for heading in columns)]
    rows = zip(map(Entry, grid.prompts), *columns.values(), strict=True)
    return Table(name, title, caption, header, list(rows))


def markdown_text(text: str) -> str:
    escaped = html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text).strip()), quote=False)
    # GitHub notifies @name whatever escapes it, unless something stands between the two.
    return re.sub(r"(?<!\w)@(?=\w)", "@&#8288;", escaped)


def markdown(table: Table) -> str:
    rows = [
        [markdown_text(name) for name in table.full_header],
        [":--" if place < table.labels else "--:" for place in range(len(table.header))],
        *([_markdown_entry(entry) for entry in row] for row in (*table.rows, table.footer) if row),
    ]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"**{markdown_text(table.title)}**\n\n{body}\n\n{markdown_text(table.caption)}\n"


def _markdown_entry(entry: Entry) -> str:
    text = markdown_text(entry.text) if entry.text != "-" else "-"
    text = f"<ins>{text}</ins>" if entry.best else f"**{text}**" if entry.high else text
    return f"{text}{markdown_text(entry.mark)} {markdown_text(entry.after)}".rstrip()


@lru_cache(2**12)
def latex_text(text: str) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", _ENCODER.unicode_to_latex(printable(text)))


def latex(table: Table, study: str) -> str:
    """Return the table for any LaTeX engine. It needs booktabs and graphicx, and nothing else."""
    label = f"{path_name(study)}:{table.name}".replace("~", "-")
    numbers = len(table.header) - table.labels
    prose = f"p{{{0.8 / max(1, table.labels - 1):.2f}\\linewidth}}" * (table.labels - 1)
    columns = "l" * table.labels + "r" * numbers if numbers else f"l{prose}"
    footer = [r"\midrule", _latex_row(table.footer)] if table.footer else []
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{latex_text(table.title)}. {latex_text(table.caption)}}}",
        rf"\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *_latex_groups(table),
        _latex_row([Entry(name) for name in table.header]),
        r"\midrule",
        *map(_latex_row, table.rows),
        *footer,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
        "",
    ]
    return "\n".join(lines)


def _latex_groups(table: Table) -> Iterator[str]:
    if table.groups:
        span = table.span
        names = (rf"\multicolumn{{{span}}}{{c}}{{{latex_text(name)}}}" for name in table.groups)
        yield " & ".join([*[""] * table.labels, *names]) + r" \\"
        starts = range(table.labels + 1, len(table.header) + 1, span)
        yield " ".join(rf"\cmidrule(lr){{{start}-{start + span - 1}}}" for start in starts)


def _latex_row(entries: Sequence[Entry]) -> str:
    return " & ".join(map(_latex_entry, entries)) + r" \\"


def _latex_entry(entry: Entry) -> str:
    text = latex_text(entry.text)
    if entry.value is not None and text.startswith("-"):
        text = f"$-${text[1:]}"
    text = rf"\underline{{{text}}}" if entry.best else rf"\textbf{{{text}}}" if entry.high else text
    if entry.mark:
        mark = rf"\textsuperscript{{{latex_text(entry.mark).replace('{*}', '$*$')}}}"
        text += mark if entry.after else rf"\rlap{{{mark}}}"  # so that the digits line up
    return text + latex_text(entry.after)
