"""Judging a claim on the results of the cells that it names, and on nothing else."""

from pytest_recprompt.analysis.gates import regression, superiority
from pytest_recprompt.analysis.gates.claims import Claim
from pytest_recprompt.analysis.gates.comparison import Comparison, Judgement, Results

_RELATIONS = {
    "beats": ("beats", superiority.judge),
    "loses_to": ("loses to", superiority.judge),
    "no_worse_than": ("is no worse than", regression.judge_scores),
    "costs_no_more_than": ("costs no more than", regression.judge_cost),
    "fails_no_more_than": ("fails no more often than", regression.judge_failures),
}


def judge(claim: Claim, results: Results, k: int, accepted: Results | None = None) -> Judgement:
    accepted = accepted or {}
    if claim.accepted and (new := [other for _, other in claim.pairs if other not in accepted]):
        return _not_accepted(f"Nothing is accepted yet for {', '.join(map(str, new))}.")
    comparison = Comparison(claim, results, accepted)
    if claim.accepted and comparison.unmatched:
        cells = ", ".join(map(str, comparison.unmatched))
        return _not_accepted(f"None of the accepted problems is in this run of {cells}.")
    verb, judge_relation = _RELATIONS[claim.relation]
    if not comparison.rows:
        types = sorted({row.user_type or "none" for cell in claim.cells() for row in results[cell]})
        sentence = (
            f"Cannot tell whether {comparison.name} {verb} {comparison.reference} "
            f"{comparison.scope}: no such users (types: {', '.join(types)})."
        )
        return Judgement("inconclusive", [sentence], has_evidence=False)
    return judge_relation(comparison, k)


def _not_accepted(sentence: str) -> Judgement:
    advice = (
        "To accept this run's scores, run it with --recprompt-accept. "
        "Under --recprompt-accepted, they must reach that checkout first."
    )
    return Judgement("fail", [sentence, advice], has_evidence=False)
