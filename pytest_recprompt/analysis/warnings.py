"""Warnings that stop a wrong conclusion: one of each kind, however many cells it concerns."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from pytest_recprompt.analysis import symptoms
from pytest_recprompt.analysis.comparisons import Pairs
from pytest_recprompt.analysis.stats.bounds import users_to_show
from pytest_recprompt.analysis.stats.facts import Facts, Sheet
from pytest_recprompt.analysis.stats.paired import differences, paired_test
from pytest_recprompt.analysis.stats.scores import Arm, Scores
from pytest_recprompt.analysis.symptoms import Evidence
from pytest_recprompt.analysis.wording import ALPHA, about, arm_name
from pytest_recprompt.text import count

# Each symptom, with its chance of a false alarm anywhere in a study. The first is wrong only
# about a model that is just barely of use, so it can afford more.
_SYMPTOMS: dict[str, tuple[Callable[[Facts, int, float], Evidence | None], float]] = {
    "chance": (symptoms.at_chance, 0.05),
    "same_answer": (symptoms.same_answer, 0.01),
    "position": (symptoms.favours_position, 0.01),
    "inverse": (symptoms.inverted, 0.01),
    "failed": (symptoms.failed, 0.01),
    "partial": (symptoms.partial, 0.01),
    "cut_off": (symptoms.cut_off, 0.01),
}
_DATASET_ALPHA = 0.01


class Case(msgspec.Struct, frozen=True):
    prompt: str | None
    model: str | None
    dataset: str | None
    """None stands for all."""
    message: str


class Alert(msgspec.Struct, frozen=True):
    kind: str
    message: str
    """The worst case, and how many others there are."""
    cases: list[Case]


_Found = list[tuple[float, Case]]


def find_warnings(
    arms: Sequence[Arm], sheet: Sheet, scores: Scores, pairs: Pairs, k: int, margin: float
) -> Iterator[Alert]:
    found = _in_answers(arms, sheet, k)
    found["positives"] = _in_datasets(arms, sheet)
    found["users"] = _too_few_users(scores, pairs, margin)
    for kind, ranked in found.items():
        ranked.sort(key=lambda one: (one[1].dataset is not None, -round(one[0], 9)))
        if cases := [case for _, case in ranked]:
            more = f" ({len(cases) - 1:,} more like it.)" if len(cases) > 1 else ""
            yield Alert(kind, cases[0].message + more, cases)


def _in_answers(arms: Sequence[Arm], sheet: Sheet, k: int) -> dict[str, _Found]:
    """Look at each prompt and model whole, and then at the cells of those that seem healthy."""
    parts = [(None, sheet.everyone), *(sheet.datasets.items() if len(sheet.datasets) > 1 else ())]
    found: dict[str, _Found] = {kind: [] for kind in _SYMPTOMS}
    for arm in arms:
        settled: set[str] = set()
        for dataset, users in parts:
            facts, seen = sheet[arm].of(users), set(settled)
            name = arm_name(arm) + (f" ({dataset})" if dataset else "")
            for kind, (symptom, alpha) in _SYMPTOMS.items():
                is_implied = kind == "position" and "same_answer" in seen
                if kind in seen or is_implied or not len(facts.ndcg):
                    continue
                if evidence := symptom(facts, k, alpha / (len(arms) * len(parts))):
                    case = Case(*arm, dataset, f"{name} {evidence.text}.")
                    found[kind].append((evidence.severity, case))
                    seen.add(kind)
            if dataset is None:
                settled = seen
    return found


def _in_datasets(arms: Sequence[Arm], sheet: Sheet) -> _Found:
    positives = np.fmax.reduce([sheet[arm].positive for arm in arms])
    sizes = np.fmax.reduce([sheet[arm].candidates for arm in arms])
    found = []
    for dataset, users in sheet.datasets.items():
        known = users & ~np.isnan(positives + sizes)
        alpha = _DATASET_ALPHA / len(sheet.datasets)
        if evidence := symptoms.positives_in_one_position(positives[known], sizes[known], alpha):
            case = Case(None, None, dataset, f"The dataset {dataset} {evidence.text}.")
            found.append((evidence.severity, case))
    return found


def _too_few_users(scores: Scores, pairs: Pairs, margin: float) -> _Found:
    """Where no difference from the baseline shows, but one that matters might not have."""
    found = []
    for prompt, own in pairs.items():
        if not len(changes := differences(*scores.paired(own, "ndcg", scores.everyone))):
            continue
        test = paired_test(changes)
        size = max(abs(test.difference), margin)
        needed = users_to_show(size, changes, ALPHA)
        if needed > test.users and (test.tails is None or min(test.tails) >= ALPHA):
            message = (
                f"Too few users to tell {prompt} from {own[0][1][0]}: they differ by "
                f"{test.difference:+z.3f} on {count(test.users, 'user')}, and showing a difference "
                f"of {size:.2g} takes {about(needed)}."
            )
            found.append((abs(test.difference), Case(prompt, None, None, message)))
    return found
