"""`beats` and `loses_to`: the paper's test and the paired test must agree."""

import math
from typing import NamedTuple

from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement, Scored
from pytest_recprompt.analysis.run import Test
from pytest_recprompt.analysis.stats.bounds import users_to_show
from pytest_recprompt.analysis.stats.mixed import mixed_model
from pytest_recprompt.analysis.stats.paired import differences, wilcoxon
from pytest_recprompt.scores.metrics import PAPER_METRICS, built_in
from pytest_recprompt.text import count, signed

_NO_FIT = "mixed model: no fit, as the scores are constant"


class _Finding(NamedTuple):
    agrees: bool
    text: str


def judge(comparison: Comparison) -> Judgement:
    claim, scored = comparison.claim, Scored(comparison)
    paired, findings = scored.paired, _findings(comparison, scored)
    interval = "no interval, as the differences do not vary"
    if paired.interval:
        interval = "95% interval {} to {}".format(*map(signed, paired.interval))
    evidence = scored.evidence(
        f"difference {signed(paired.difference)}, {interval}", *(one.text for one in findings)
    )

    verb = ("beats", "beat") if claim.relation == "beats" else ("loses to", "lose to")
    name, rest = comparison.name, f"{comparison.reference} {comparison.scope}"
    if paired.users > max(1, paired.ties) and all(finding.agrees for finding in findings):
        return Judgement("pass", [f"{name} {verb[0]} {rest}.", *evidence])

    # With fewer users, even a win on every one is too likely by chance.
    fewest = math.floor(-math.log2(claim.alpha)) + 1
    is_segment = bool(claim.where or claim.by)
    needed = _users_needed(comparison, scored, fewest) if is_segment else None
    needs = f" It needs about {needed:,} users." if needed else ""
    if paired.users == 1:
        cause = "there is only one user"
    elif is_segment and paired.users < fewest:
        cause = f"there are only {count(paired.users, 'user')}"
    elif paired.ties == paired.users:
        cause = "they tie on every user"
    elif findings[0].text == _NO_FIT and claim.test == "lmem":
        cause = "the scores are constant"
    else:
        sentence = f"{name} is not shown to {verb[1]} {rest}, at alpha = {claim.alpha:g}.{needs}"
        return Judgement("fail", [sentence, *evidence], users_needed=needed)
    sentence = f"Cannot tell whether {name} {verb[0]} {rest}: {cause}.{needs}"
    return Judgement("inconclusive", [sentence, *evidence], users_needed=needed)


def _users_needed(comparison: Comparison, scored: Scored, fewest: int) -> int | None:
    """Return the users that would show the claim, or None where more would not help."""
    claim, span = comparison.claim, comparison.span
    lead = scored.paired.difference * (1 if claim.relation == "beats" else -1)
    needed = users_to_show(lead / span, scored.changes / span, claim.alpha) if lead > 1e-9 else 0
    return max(needed, fewest) if max(needed, fewest) > scored.paired.users else None


def _findings(comparison: Comparison, scored: Scored) -> list[_Finding]:
    claim, scores = comparison.claim, scored.scores
    tests = _tests(comparison)
    side = 0 if claim.relation == "beats" else 1
    findings = []
    if "lmem" in tests:
        (prompt, _), (reference, _) = scored.arms[0]
        if effects := mixed_model(scores, reference, scores.everyone):
            coef, _, p = effects[prompt]
            agrees = p < claim.alpha and (coef > 0, coef < 0)[side]
            findings.append(
                _Finding(agrees, f"mixed model p = {p:.3g} (two-sided, effect {signed(coef)})")
            )
        else:
            # A prompt that is always right against one always wrong still deserves its verdict.
            findings.append(_Finding(claim.test is None, _NO_FIT))
            tests += [] if claim.test else ["wilcoxon"]
    if "wilcoxon" in tests:
        # The paper's unit is a user of one dataset.
        p = wilcoxon(differences(*scores.paired(scored.arms, claim.metric, scores.everyone)))[side]
        findings.append(_Finding(p < claim.alpha, f"Wilcoxon p = {p:.3g} (one-sided)"))
    if "paired" in tests and scored.paired.tails:
        p = scored.paired.tails[side]
        findings.append(_Finding(p < claim.alpha, f"paired test p = {p:.3g} (one-sided)"))
    return findings


def _tests(comparison: Comparison) -> list[Test]:
    """Return the tests that must agree. The mixed model is of nDCG and Hit at the study's k."""
    claim, k = comparison.claim, comparison.k
    fits = built_in(claim.metric, k) in [built_in(metric, k) for metric in PAPER_METRICS]
    if claim.test:
        return ["wilcoxon" if claim.test == "lmem" and not fits else claim.test]
    several = len({cell.model for cell, _ in claim.pairs}) > 1
    same_models = all(a.model == b.model for a, b in claim.pairs)
    return ["lmem" if fits and several and same_models else "wilcoxon", "paired"]
