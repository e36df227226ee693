"""Warnings that stop a wrong conclusion: one of each kind, however many cells it concerns."""

from collections.abc import Callable, Iterator

import msgspec

from pytest_recprompt.analysis import warning_checks as checks
from pytest_recprompt.analysis.arrays import Arrays
from pytest_recprompt.analysis.stats.bounds import has_power, users_to_show
from pytest_recprompt.analysis.stats.paired import paired_test
from pytest_recprompt.analysis.warning_kinds import KINDS
from pytest_recprompt.analysis.wording import ALPHA, about, arm_name, signed
from pytest_recprompt.text import count

# Each check, with its chance of a false alarm anywhere in a study. The first is wrong only about
# a model that is just barely of use, so it can afford more. The last two only count.
_CHECKS: dict[str, tuple[Callable[[checks.Subject, float], checks.Evidence | None], float]] = {
    "chance": (checks.at_chance, 0.05),
    "same_answer": (checks.same_answer, 0.01),
    "position": (checks.favours_position, 0.01),
    "inverse": (checks.inverted, 0.01),
    "failed": (checks.failed, 0.01),
    "partial": (checks.partial, 0.01),
    "cut_off": (checks.cut_off, 0.01),
    "unreadable": (checks.unreadable, 0),
    "unknown_ids": (checks.unknown_ids, 0),
}
_DATASET_ALPHA = 0.01
_POPULARITY = ("popularity", None)


class WarningCase(msgspec.Struct, frozen=True):
    prompt: str | None
    model: str | None
    dataset: str | None
    """None stands for all."""
    message: str


class ReportWarning(msgspec.Struct, frozen=True):
    kind: str
    message: str
    """The worst case, and how many others there are."""
    cases: list[WarningCase]


_Found = list[tuple[float, WarningCase]]


def find_warnings(arrays: Arrays) -> Iterator[ReportWarning]:
    found = _in_answers(arrays) | _in_datasets(arrays)
    found["users"] = _too_few_users(arrays)
    for kind in KINDS:
        found[kind].sort(key=lambda one: (one[1].dataset is not None, -round(one[0], 9)))
        if (cases := [case for _, case in found[kind]]) and kind not in arrays.run.silence:
            more = f" ({len(cases) - 1:,} more like it.)" if len(cases) > 1 else ""
            yield ReportWarning(kind, cases[0].message + more, cases)


def _in_answers(arrays: Arrays) -> dict[str, _Found]:
    """Look at each prompt and model whole, and then at the cells of those that seem healthy."""
    datasets = arrays.datasets.items() if len(arrays.datasets) > 1 else ()
    parts = [(None, arrays.everyone), *datasets]
    found: dict[str, _Found] = {kind: [] for kind in _CHECKS}
    for arm in arrays.arms:
        settled: set[str] = set()
        for dataset, users in parts:
            subject, seen = checks.Subject(arrays, arm, users & arrays.present(arm)), set(settled)
            name = arm_name(arm) + (f" ({dataset})" if dataset else "")
            for kind, (check, alpha) in _CHECKS.items():
                is_implied = kind == "position" and "same_answer" in seen
                if kind in seen or is_implied or not subject.users.any():
                    continue
                if evidence := check(subject, alpha / (len(arrays.arms) * len(parts))):
                    case = WarningCase(*arm, dataset, f"{name} {evidence.text}.")
                    found[kind].append((evidence.severity, case))
                    seen.add(kind)
            if dataset is None:
                settled = seen
    return found


def _in_datasets(arrays: Arrays) -> dict[str, _Found]:
    found: dict[str, _Found] = {"positives": [], "easy": []}
    for dataset, users in arrays.datasets.items():
        if arrays.given_order[users].any():
            continue
        rows = [row for _, row in arrays.problems if row.dataset == dataset]
        alpha = _DATASET_ALPHA / len(arrays.datasets)
        seen = {"positives": checks.relevant_in_one_position(rows, alpha)}
        if _POPULARITY in arrays.arms and (ranked := users & arrays.present(_POPULARITY)).any():
            seen["easy"] = checks.easy(checks.Subject(arrays, _POPULARITY, ranked), alpha)
        for kind, evidence in seen.items():
            if evidence:
                case = WarningCase(None, None, dataset, f"The dataset {dataset} {evidence.text}.")
                found[kind].append((evidence.severity, case))
    return found


def _too_few_users(arrays: Arrays) -> _Found:
    """Find where no difference from the baseline shows, but one that matters might not have."""
    found, margin = [], arrays.margin
    for prompt, pairs in arrays.pairs.items():
        if not len(changes := arrays.changes(pairs, arrays.everyone)):
            continue
        test = paired_test(changes)
        if test.tails and min(test.tails) < ALPHA:
            continue
        size = max(abs(test.difference), margin)
        scaled = size / arrays.span, changes / arrays.span, ALPHA
        if not has_power(*scaled) and (needed := users_to_show(*scaled)) > test.users:
            message = (
                f"Too few users to tell {prompt} from {arrays.run.baseline}: they differ by "
                f"{signed(test.difference)} on {count(test.users, 'user')}, and showing a "
                f"difference of {float(f'{size:.2g}'):g} takes {about(needed)}."
            )
            found.append((abs(test.difference), WarningCase(prompt, None, None, message)))
    return found
