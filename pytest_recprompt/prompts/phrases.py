"""The paper's standardized phrases, in its words (Table 2 of arXiv:2507.13525).

This text is part of every cassette key, so it may never change.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from pytest_recprompt.data.problem import Item, Problem
from pytest_recprompt.prompts.printing import print_item, print_items

THANKS = "Thank you! Based on the above conversation, please provide the final answer. "

EXAMPLE = (
    "IDs [101, 102, 103] are sorted as first 102, second 103, third 101 in order, "
    "present your response in the format below: [3,1,2]."
)


@dataclass(frozen=True)
class Phrases:
    """Table 2, filled in for one problem. Every cell shares it, so items are printed once."""

    _problem: Problem

    default_sys_inst: ClassVar[str] = "You are an AI assistant that helps people find information"
    preamble: ClassVar[str] = (
        "Our final goal is to provide an answer to the following problem. "
        "Before tackling this issue,"
    )

    @cached_property
    def user_item_history(self) -> str:
        return print_items(self._problem.history)

    @cached_property
    def candidate_items(self) -> str:
        return print_items(self._problem.candidates)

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
    """`user_info`, `candidates_info` and any turn, as paragraphs. Long texts are copied once."""
    user = phrases._before_history, phrases.user_item_history
    candidates = phrases._before_candidates, phrases.candidate_items
    return "".join((*user, "\n\n", *candidates, "\n\n" if turn else "", turn))


def problem_in(phrases: Phrases) -> Problem:
    """The problem that the phrases show. Cells share it, so users' code gets only copies."""
    return phrases._problem
