"""Tables for any LaTeX engine. They need booktabs and graphicx, and no other package."""

import re
import unicodedata
from collections.abc import Sequence

from pytest_recprompt.analysis.wording import WORSE
from pytest_recprompt.render.tables.table import Entry, Table
from pytest_recprompt.text import printable

_SPELLINGS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # Braces stop ligatures, and keep what opens a row from being an argument of the \\ before.
    **{sign: f"{{{sign}}}" for sign in "[]*'"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    "\N{DAGGER}": r"\dag{}",
    WORSE: r"\ensuremath{\bigtriangledown}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escape(text: str) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(map(_spell, printable(text))))


def _spell(sign: str) -> str:
    if sign in _SPELLINGS or sign.isascii():
        return _SPELLINGS.get(sign, sign)
    parts = unicodedata.normalize("NFD", sign)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[U+{ord(sign):04X}]}}"  # pdfLaTeX stops at a character that its fonts lack


def latex(table: Table) -> str:
    numbers = len(table.header) - table.labels
    prose = f"p{{{0.8 / max(1, table.labels - 1):.2f}\\linewidth}}" * (table.labels - 1)
    columns = "l" * table.labels + "r" * numbers if numbers else f"l{prose}"
    footer = [r"\midrule", _row(table.footer)] if table.footer else []
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{escape(table.title)}. {escape(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        _row([Entry(name) for name in table.header]),
        r"\midrule",
        *map(_row, table.rows),
        *footer,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
        "",
    ]
    return "\n".join(lines)


def _row(entries: Sequence[Entry]) -> str:
    return " & ".join(map(_entry, entries)) + r" \\"


def _entry(entry: Entry) -> str:
    text = escape(entry.text)
    if entry.value is not None and text.startswith("-"):
        text = f"$-${text[1:]}"
    text = rf"\underline{{{text}}}" if entry.best else rf"\textbf{{{text}}}" if entry.high else text
    if entry.mark:
        mark = rf"\textsuperscript{{{escape(entry.mark).replace('{*}', '$*$')}}}"
        text += mark if entry.after else rf"\rlap{{{mark}}}"  # so that the digits line up
    return text + escape(entry.after)
