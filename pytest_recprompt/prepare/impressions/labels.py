"""The grades of a log's labels: 0 and 1, true and false, whole numbers, or words with --grades."""

import re
import warnings
from collections.abc import Mapping

from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.prepare.raw.workspace import quoted
from pytest_recprompt.text import listed

MAX_LABELS = 1000
_MAX_PLAIN_GRADE = 100  # a larger number is a duration, a price or a time

_YES = ("true", "t", "yes", "y", "click", "clicked")
_NO = (
    *("", "-", "0", "false", "f", "no", "n", "none", "null", "\\n", "na", "n/a", "<na>", "nan"),
    *("nat", "impression", "impressed", "shown", "show", "served", "display", "displayed"),
    *("exposure", "exposed", "skip", "skipped", "ignore", "ignored", "noclick", "notclicked"),
)


def normal_label(label: str) -> str:
    """Return one spelling for "Add to cart" and "add_to_cart", and for "1" and "1.0"."""
    if re.search(r"[^\W\d_]", label):
        return re.sub(r"[\s_-]", "", label.casefold())
    return re.sub(r"^([-+]?\d+)[.,]00?$", r"\1", label.strip())


def is_only_shown(label: str) -> bool:
    """Return whether the label says that the user did nothing with the item."""
    return normal_label(label) in _NO


def label_from_flags(flags: Mapping[str, str]) -> str:
    """Return SQL for the name of the first flag that is set. A count or a time sets a flag too."""
    no, yes = (", ".join(map(quoted, words)) for words in (_NO, _YES))
    cases = (
        f"""WHEN lower({cell}) NOT IN ({no}) AND NOT regexp_full_match({cell}, '0[.,]0*')
            THEN if(lower({cell}) IN ({yes}) OR {cell} GLOB '[0-9]*', {quoted(name)},
                {quoted(name + ": ")} || {cell})"""
        for name, cell in flags.items()
    )
    return f"CASE {' '.join(cases)} END"


def grade_labels(labels: list[str], grades: Mapping[str, int], where: object) -> dict[str, int]:
    """Return the grade of each label. `labels` are the distinct cells, the commonest first."""
    if len(labels) > MAX_LABELS:
        raise RecpromptError(
            f"{where}: the label column has over {MAX_LABELS:,} values, such as "
            f"{listed(labels, 3)}. Name the right one with --label-column. If any value in it "
            "means a click, give --grades COLUMN=1 instead."
        )
    if grades:
        return _given_grades(labels, grades, where)
    found = {label: _usual_grade(normal_label(label)) for label in labels}
    if unknown := [label for label, grade in found.items() if grade is None]:
        example = ",".join(f"{label[:30]}={n}" for n, label in enumerate(unknown[:3], 1))
        raise RecpromptError(
            f"{where}: it is not clear how relevant the labels {listed(unknown)} are. Give each a "
            f"whole number, 0 for not relevant, as in --grades {example!r}."
        )
    return {label: grade or 0 for label, grade in found.items()}


def _usual_grade(word: str) -> int | None:
    if re.fullmatch(r"\+?[0-9]{1,9}", word):
        return int(word) if int(word) <= _MAX_PLAIN_GRADE else None
    return 0 if word in _NO else 1 if word in _YES else None


def _given_grades(labels: list[str], grades: Mapping[str, int], where: object) -> dict[str, int]:
    known = {normal_label(name): grade for name, grade in grades.items()}
    words = {label: _words(label, known) for label in labels}
    seen = {word for found in words.values() for word in found}
    absent = [name for name, grade in grades.items() if grade and normal_label(name) not in seen]
    ungraded = [label for label in labels if set(words[label]) - known.keys() - set(_NO)]
    if ungraded[:1] == labels[:1] and not any(map(is_only_shown, labels)):
        del ungraded[:1]  # this log's own word for an item that was only shown
    if absent and ungraded:
        raise RecpromptError(
            f"{where}: no row has the label {listed(absent)}, and --grades leaves out "
            f"{listed(ungraded)}. The labels are {listed(labels)}. "
            "Correct --grades, or name another column with --label-column."
        )
    if absent:
        _warn(f"{where}: no row has the label {listed(absent)}, which --grades names.")
    if ungraded:
        _warn(
            f"{where}: --grades leaves out {listed(ungraded)}, so those rows count as not "
            "relevant. If that is right, give them the grade 0."
        )
    return {label: max(known.get(word, 0) for word in words[label]) for label in labels}


def _words(label: str, known: Mapping[str, int]) -> list[str]:
    """Return the words of a label, which may be a list: "click|purchase"."""
    if (whole := normal_label(label)) in known or re.fullmatch(r"[-+\d.,]*", whole):
        return [whole]
    return [normal_label(word.strip("[]{}\"' ")) for word in re.split("[,;|]", label)]


def _warn(message: str) -> None:
    warnings.warn(message, RecpromptWarning, stacklevel=1)
