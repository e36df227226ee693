"""Tables for any LaTeX engine. They need booktabs and graphicx, and no other package."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pylatexenc import latexencode

from pytest_recprompt.files import path_name
from pytest_recprompt.render.grid import WORSE
from pytest_recprompt.render.tables.table import Entry, Table
from pytest_recprompt.text import printable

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


@lru_cache(2**12)
def escape(text: str) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", _ENCODER.unicode_to_latex(printable(text)))


def latex(table: Table, study: str) -> str:
    label = f"{path_name(study)}:{table.name}".replace("~", "-")
    numbers = len(table.header) - table.labels
    prose = f"p{{{0.8 / max(1, table.labels - 1):.2f}\\linewidth}}" * (table.labels - 1)
    columns = "l" * table.labels + "r" * numbers if numbers else f"l{prose}"
    footer = [r"\midrule", _row(table.footer)] if table.footer else []
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{escape(table.title)}. {escape(table.caption)}}}",
        rf"\label{{tab:{label}}}",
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
