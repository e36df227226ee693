"""Judging a claim on the results of the cells that it names, and on nothing else."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from pytest_recprompt.scoring.metrics import metric_label
from pytest_recprompt.scoring.results import CellId, Result, in_order
from pytest_recprompt.stats.claims import Claim, Test
from pytest_recprompt.stats.mixed import mixed_model
from pytest_recprompt.stats.paired import Paired, differences, paired_test, wilcoxon
from pytest_recprompt.stats.scores import Floats, Scores
from pytest_recprompt.text import count

Verdict = Literal["pass", "fail", "inconclusive"]


class Judgement(NamedTuple):
    verdict: Verdict
    lines: list[str]
    """A sentence, and then its evidence."""
    has_users: bool = True


class _Finding(NamedTuple):
    agrees: bool
    text: str


def judge(claim: Claim, results: Mapping[CellId, Sequence[Result]], k: int) -> Judgement:
    rows = {
        cell: [row for row in results[cell] if claim.user_type in (None, row.user_type)]
        for cell in claim.cells()
    }
    scores = Scores([row for cell in rows.values() for row in cell])
    pairs = {(cell[:2], other[:2]) for cell, other in claim.pairs if rows[cell] and rows[other]}
    arms = sorted(pairs, key=lambda pair: in_order(pair[0] + pair[1]))
    sides = scores.paired(arms, claim.metric, scores.everyone)
    name, other_name = _names(claim)
    verb = {"beats": ("beats", "beat"), "loses_to": ("loses to", "lose to")}[claim.relation]
    scope = _scope(claim)
    unknown = f"Cannot tell whether {name} {verb[0]} {other_name} {scope}"
    if not len(sides[0]):
        types = sorted({row.user_type or "none" for cell in rows for row in results[cell]})
        sentence = f"{unknown}: no such users (types: {', '.join(types)})."
        return Judgement("inconclusive", [sentence], has_users=False)

    changes = differences(*sides)
    paired = paired_test(changes)
    findings = _findings(claim, scores, changes, paired)
    evidence = []
    width = max(len(name), len(other_name))
    for side, label in enumerate((name, other_name)):
        cells = {pair[side] for pair in claim.pairs}
        failures = fmean(row.ranked == 0 for cell in cells for row in rows[cell])
        score = f"{metric_label(claim.metric, k)} {sides[side].mean():.3f}"
        evidence.append(f"{label:<{width}}  {score}, failure rate {failures:.1%}")
    interval = "no interval, as the differences do not vary"
    if paired.interval:
        interval = "95% interval {:+.3f} to {:+.3f}".format(*paired.interval)
    evidence += [
        f"difference {paired.difference:+.3f}, {interval}",
        *(finding.text for finding in findings),
        f"n = {count(paired.users, 'user')}; wins/ties/losses "
        f"{paired.wins}/{paired.ties}/{paired.losses}",
    ]

    if paired.users == 1:
        return Judgement("inconclusive", [f"{unknown}: there is only one user.", *evidence])
    if paired.ties == paired.users:
        return Judgement("inconclusive", [f"{unknown}: they tie on every user.", *evidence])
    if findings[0].text == _NO_FIT and claim.test == "lmem":
        return Judgement("inconclusive", [f"{unknown}: the scores are constant.", *evidence])
    if all(finding.agrees for finding in findings):
        return Judgement("pass", [f"{name} {verb[0]} {other_name} {scope}.", *evidence])
    sentence = f"{name} is not shown to {verb[1]} {other_name} {scope}, at alpha = {claim.alpha:g}."
    return Judgement("fail", [sentence, *evidence])


_NO_FIT = "mixed model: no fit, as the scores are constant"


def _findings(claim: Claim, scores: Scores, changes: Floats, paired: Paired) -> list[_Finding]:
    tests: list[Test] = [claim.test] if claim.test else [_papers_test(claim), "paired"]
    side = 0 if claim.relation == "beats" else 1
    findings = []
    if "lmem" in tests:
        cell, reference = claim.pairs[0]
        if effects := mixed_model(scores, reference.prompt, scores.everyone):
            coef, _, p = effects[cell.prompt]
            agrees = p < claim.alpha and (coef > 0, coef < 0)[side]
            findings.append(
                _Finding(agrees, f"mixed model p = {p:.3g} (two-sided, effect {coef:+.3f})")
            )
        else:
            # A prompt that is always right against one always wrong still deserves its verdict.
            findings.append(_Finding(claim.test is None, _NO_FIT))
            tests += [] if claim.test else ["wilcoxon"]
    if "wilcoxon" in tests:
        p = wilcoxon(changes)[side]
        findings.append(_Finding(p < claim.alpha, f"Wilcoxon p = {p:.3g} (one-sided)"))
    if "paired" in tests and paired.tails:
        p = paired.tails[side]
        findings.append(_Finding(p < claim.alpha, f"paired test p = {p:.3g} (one-sided)"))
    return findings


def _papers_test(claim: Claim) -> Test:
    several = len({cell.model for cell, _ in claim.pairs}) > 1
    return "lmem" if several and not _changes_model(claim) else "wilcoxon"


def _changes_model(claim: Claim) -> bool:
    return any(cell.model != other.model for cell, other in claim.pairs)


def _names(claim: Claim) -> tuple[str, str]:
    cell, reference = claim.pairs[0]
    pinned = f".on({reference.model!r})" if _changes_model(claim) else ""
    return cell.prompt, reference.prompt + pinned


def _scope(claim: Claim) -> str:
    models = ", ".join(dict.fromkeys(cell.model or "" for cell, _ in claim.pairs))
    datasets = ", ".join(dict.fromkeys(cell.dataset for cell, _ in claim.pairs))
    users = f", {claim.user_type} users" if claim.user_type else ""
    return f"on {models} ({datasets}{users})"
