"""The gates of evals/paper, held to what arXiv:2507.13525 prints.

paper_claims.csv has the marks of its Tables 7, 9 and 13, failure rates of Table 10, and the costs
of Tables 34 and 35. The scores are in published.csv. Users are simulated around those figures.
"""

import csv
import runpy
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_recprompt import Result
from pytest_recprompt.analysis.gates.verdicts import judge
from pytest_recprompt.scores.results import CellResult
from pytest_recprompt.study.declarations import declared_gate

ROOT = Path(__file__).parents[1]
SPREAD = 0.3  # of users' differences. The paper prints none.


def read(path):
    return list(csv.DictReader((ROOT / path).read_text(encoding="utf-8").splitlines()))


PRINTED = {
    (int(row["table"]), row["model"], row["prompt"], row["slice"]): row["printed"]
    for row in read("tests/paper_claims.csv")
}
SCORES = {
    (row["study"].removeprefix("paper-section-"), row["model"], row["prompt"]): row
    for row in read("pytest_recprompt/render/tables/published.csv")
    if row["metric"] == "ndcg"
}


@pytest.fixture(scope="module")
def claims():
    """By section, and then by the test's name."""
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "evals/paper")
        for section in ("4", "5.1", "5.2"):
            names = runpy.run_path(
                ROOT / f"evals/paper/test_section_{section.replace('.', '_')}.py"
            )
            gates = {name: declared_gate(names[name]) for name in names if name.startswith("test_")}
            found[section] = {name: gate.claim for name, gate in gates.items() if gate}
    return found


def verdict(section, claim, gain=0.0):
    """Judge a claim on rows that have the printed means. `gain` is added to the reference's."""
    # Table 12 has no row for Rephrase, so only Table 13's two models have a score for it.
    pairs = [pair for pair in claim.pairs if (section, pair[0].model, pair[0].prompt) in SCORES]
    claim = replace(claim, pairs=pairs)
    users, results = 200 if section == "4" else 20, {}
    for cell, other in pairs:
        for one, spread, more in ((cell, SPREAD, 0), (other, 0, gain)):
            scores, key = SCORES[section, one.model, one.prompt], (one.model, one.prompt, "all")
            mean = float(scores[one.dataset if claim.by else "all"]) + more
            cost = PRINTED.get(({"5.1": 34, "5.2": 35}.get(section), *key))
            failures = float(PRINTED.get((10, *key), 0)) / 100 * users
            rows = [
                Result(
                    **one._asdict(),
                    user=f"{one.dataset}{user}",
                    scores={"ndcg": mean + spread * (-1) ** user, "hit": 0},
                    cost=cost and float(cost) / 160,
                    ranked=0 if user < failures else 10,
                    **{"rank": 1, "ndcg": 0, "hit": 0, "ranking": [1], "positive": 1},
                )
                for user in range(users)
            ]
            results[one] = CellResult(rows)
    return judge(claim, results, 3, {}).verdict


def test_each_mark_has_a_gate_with_the_papers_test_and_no_other_gate_claims_a_difference(claims):
    tables = {("4", "wilcoxon"): 7, ("4", "lmem"): 9, ("5.2", "wilcoxon"): 13}
    claimed = {}
    for section, named in claims.items():
        for claim in named.values():
            if claim.relation in ("beats", "loses_to"):
                [(model, prompt)] = {(cell.model, cell.prompt) for cell, _ in claim.pairs}
                assert {(one.model, one.prompt) for _, one in claim.pairs} == {(model, "baseline")}
                part = claim.pairs[0][0].dataset if len(claim.pairs) == 1 else claim.user_type
                part = part or "all"
                claimed[tables[section, claim.test], model, prompt, part] = claim.relation
                own, base = (float(SCORES[section, model, p][part]) for p in (prompt, "baseline"))
                assert own > base if claim.relation == "beats" else own < base
    assert claimed == {key: mark for key, mark in PRINTED.items() if key[0] in tables.values()}


@pytest.mark.parametrize("section", ["4", "5.1", "5.2"])
def test_the_other_gates_pass_on_the_printed_figures(claims, section):
    others = {name: claim for name, claim in claims[section].items() if not claim.test}
    assert others
    assert [name for name, claim in others.items() if verdict(section, claim) != "pass"] == []


@pytest.mark.parametrize(
    ("section", "name", "gain", "expected"),
    [
        ("4", "test_step_by_step_does_not_help", 0.021, "inconclusive"),  # as good as Rephrase
        ("4", "test_step_by_step_does_not_help", 0.04, "fail"),
        ("5.2", "test_mini_is_near_the_best", 0.02, "inconclusive"),
        ("5.2", "test_mini_is_near_the_best", 0.12, "fail"),
    ],
)
def test_they_do_not_pass_where_the_finding_is_false(claims, section, name, gain, expected):
    assert not claims[section][name].allow_inconclusive
    assert verdict(section, claims[section][name], gain) == expected


def test_the_headlines_fifth_is_not_of_the_baselines_cost(claims):
    claim = claims["5.2"]["test_mini_costs_a_fifth_of_the_best"]
    pairs = [(cell, other._replace(prompt="baseline")) for cell, other in claim.pairs]
    assert verdict("5.2", replace(claim, pairs=pairs)) == "fail"
