"""The paper's standard phrases (Table 2 of arXiv:2507.13525), and its way to print items.

This text is part of every cassette key, so it may never change.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from pytest_recprompt.data.problem import FEEDBACK_KEYS, HIDDEN_KEYS, Item, Problem

THANKS = "Thank you! Based on the above conversation, please provide the final answer. "

EXAMPLE = (
    "IDs [101, 102, 103] are sorted as first 102, second 103, third 101 in order, "
    "present your response in the format below: [3,1,2]."
)

# What repr() escapes depends on Python's Unicode tables: a new emoji is escaped by one version
# and printed by the next. This fixed list gives every version the same text.
_ESCAPED = re.compile(
    r"[\\\x00-\x1f\x7f-\xa0\xad\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ud800-\uf8ff\ufeff]"
)


@dataclass(frozen=True)
class Phrases:
    """The paper's phrases, filled in for one problem. A prompt gets them as `chat.phrases`.

    All cells share one instance, so a problem's items are printed only once.
    """

    _problem: Problem

    default_sys_inst: ClassVar[str] = "You are an AI assistant that helps people find information"
    preamble: ClassVar[str] = (
        "Our final goal is to provide an answer to the following problem. "
        "Before tackling this issue,"
    )

    @cached_property
    def user_item_history(self) -> str:
        return _print_items(self._problem.history)

    @cached_property
    def candidate_items(self) -> str:
        return _print_items(self._problem.candidates)

    @cached_property
    def latest_item(self) -> str:
        return print_item(self._problem.history[-1] if self._problem.history else {})

    def describe(self, item: Item) -> str:
        """Return one item as the paper prints it: with no id, popularity, meta or feedback."""
        return print_item(item)

    @property
    def user_info(self) -> str:
        return self._before_history + self.user_item_history

    @property
    def candidates_info(self) -> str:
        return self._before_candidates + self.candidate_items

    @property
    def _before_history(self) -> str:
        return (
            f"# Requirements:\nyou must rank candidate {self._problem.item}s that will be provided "
            "below to the target user for recommendation.\n"
            "# Observation:\n"
        )

    @property
    def _before_candidates(self) -> str:
        items, count = f"{self._problem.item}s", len(self._problem.candidates)
        return (
            f"Based on the above user information, please rank the candidate {items} that align "
            f"closely with the user's preferences. If item {EXAMPLE} In this example, the number "
            f"of candidate {items} was 3, but next, {count} {items} will be provided, so you "
            f"SHOULD sort {count} {items}.\n"
            f"# Candidates {items}:\n"
        )

    @cached_property
    def task_inst(self) -> str:
        item, count = self._problem.item, len(self._problem.candidates)
        return (
            f"I here repeat candidate instruction. Please rank {count} candidate {item} IDs as "
            f"follows: If {item} {EXAMPLE}\n"
            "# Additional constraints:\n"
            f"- You ONLY rank the given Candidate {item} IDs.\n"
            "- Do not explain the reason and include any other words."
        )


def default_opening(phrases: Phrases, turn: str = "") -> str:
    """Join `user_info`, `candidates_info` and a turn as paragraphs, in a single copy."""
    user = phrases._before_history, phrases.user_item_history
    candidates = phrases._before_candidates, phrases.candidate_items
    return "".join((*user, "\n\n", *candidates, "\n\n" if turn else "", turn))


def problem_in(phrases: Phrases) -> Problem:
    """Return the problem that the phrases show. Cells share it, so give users' code a copy."""
    return phrases._problem


def print_item(item: Item) -> str:
    """Return an item as a Python dict, without its hidden keys and the user's feedback."""
    return _literal(_without(item, HIDDEN_KEYS | FEEDBACK_KEYS))


def _print_items(items: Iterable[Item]) -> str:
    return print_numbered(_without(item, HIDDEN_KEYS) for item in items)


def print_numbered(values: Iterable[object]) -> str:
    """Return the values as a Python dict whose keys count from 1."""
    return _literal(dict(enumerate(values, 1)))


def _without(item: Item, keys: frozenset[str]) -> Item:
    return {key: value for key, value in item.items() if key not in keys}


def _literal(value: object) -> str:
    """Return the `repr` of a value, the same on every version of Python."""
    # Versions differ only in characters above U+00FF, whose escapes start with \u or \U.
    if "\\u" not in (fast := repr(value)) and "\\U" not in fast:
        return fast
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if not isinstance(value, str):
        return fast
    text = _ESCAPED.sub(lambda match: ascii(match[0])[1:-1], value)
    if "'" in text and '"' not in text:
        return f'"{text}"'
    return "'" + text.replace("'", "\\'") + "'"
