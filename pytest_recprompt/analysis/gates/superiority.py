"""`beats` and `loses_to`: the paper's test and the paired test must agree."""

from typing import NamedTuple

from pytest_recprompt.analysis.gates.claims import Test
from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement, Scored
from pytest_recprompt.analysis.stats.mixed import mixed_model
from pytest_recprompt.analysis.stats.paired import wilcoxon

_NO_FIT = "mixed model: no fit, as the scores are constant"


class _Finding(NamedTuple):
    agrees: bool
    text: str


def judge(comparison: Comparison, k: int) -> Judgement:
    claim, scored = comparison.claim, Scored(comparison, k)
    paired, findings = scored.paired, _findings(comparison, scored)
    interval = "no interval, as the differences do not vary"
    if paired.interval:
        interval = "95% interval {:+.3f} to {:+.3f}".format(*paired.interval)
    evidence = scored.evidence(
        f"difference {paired.difference:+.3f}, {interval}", *(one.text for one in findings)
    )

    verb = ("beats", "beat") if claim.relation == "beats" else ("loses to", "lose to")
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    unknown = f"Cannot tell whether {name} {verb[0]} {rest}"
    if paired.users == 1:
        return Judgement("inconclusive", [f"{unknown}: there is only one user.", *evidence])
    if paired.ties == paired.users:
        return Judgement("inconclusive", [f"{unknown}: they tie on every user.", *evidence])
    if findings[0].text == _NO_FIT and claim.test == "lmem":
        return Judgement("inconclusive", [f"{unknown}: the scores are constant.", *evidence])
    if all(finding.agrees for finding in findings):
        return Judgement("pass", [f"{name} {verb[0]} {rest}.", *evidence])
    sentence = f"{name} is not shown to {verb[1]} {rest}, at alpha = {claim.alpha:g}."
    return Judgement("fail", [sentence, *evidence])


def _findings(comparison: Comparison, scored: Scored) -> list[_Finding]:
    claim = comparison.claim
    tests: list[Test] = [claim.test] if claim.test else [_papers_test(comparison), "paired"]
    side = 0 if claim.relation == "beats" else 1
    findings = []
    if "lmem" in tests:
        row, reference = comparison.rows[0]
        if effects := mixed_model(scored.scores, reference.prompt, scored.scores.everyone):
            coef, _, p = effects[row.prompt]
            agrees = p < claim.alpha and (coef > 0, coef < 0)[side]
            findings.append(
                _Finding(agrees, f"mixed model p = {p:.3g} (two-sided, effect {coef:+.3f})")
            )
        else:
            # A prompt that is always right against one always wrong still deserves its verdict.
            findings.append(_Finding(claim.test is None, _NO_FIT))
            tests += [] if claim.test else ["wilcoxon"]
    if "wilcoxon" in tests:
        p = wilcoxon(scored.changes)[side]
        findings.append(_Finding(p < claim.alpha, f"Wilcoxon p = {p:.3g} (one-sided)"))
    if "paired" in tests and scored.paired.tails:
        p = scored.paired.tails[side]
        findings.append(_Finding(p < claim.alpha, f"paired test p = {p:.3g} (one-sided)"))
    return findings


def _papers_test(comparison: Comparison) -> Test:
    pairs = comparison.claim.pairs
    several = len({cell.model for cell, _ in pairs}) > 1
    return "lmem" if several and all(a.model == b.model for a, b in pairs) else "wilcoxon"
