"""The comment and the terminal, for a change against ACCEPTED. The results are simulated."""

import re

import pytest
from msgspec.structs import replace
from project import matches
from simulated_scores import by_cell, gate, row

from pytest_recprompt.analysis.report import make_report
from pytest_recprompt.analysis.run import CellRun, Claim, GateRun, Run
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.notebook import html_table
from pytest_recprompt.render.summary import summary
from pytest_recprompt.render.terminal import terminal_lines
from pytest_recprompt.scores.accepted import AcceptedCell
from pytest_recprompt.scores.results import CellResult

GATES = {"no_worse_than": 0.05, "costs_no_more_than": 0.2, "fails_no_more_than": 0.1}


def before(prompt="new"):
    countries = ["JP", "US", "DE", "FR"]
    return [
        row(n, 1, prompt, segments={"country": countries[n % 4]}, latency=1.0) for n in range(80)
    ]


def now(prompt="new"):
    """Japan's 20 users fall to third place, or off the top for 4 who get no answer."""
    return [
        row(
            n,
            (7 if n < 16 else 3) if n % 4 == 0 else 1,
            prompt,
            segments=old.segments,
            latency=2.5,
            cost=0.0015,
            ranked=0 if n % 4 == 0 and n < 16 else 10,
            calls="other",
        )
        for n, old in enumerate(before())
    ]


def report(rows, accepted, edit=(), metrics=("ndcg", "hit")):
    stored = {
        cell: AcceptedCell.of(cell, CellResult(own), 3) for cell, own in by_cell(accepted).items()
    }
    gates = [
        GateRun(
            id=f"test_{cell.prompt}_{relation}",
            claim=Claim(relation=relation, pairs=[(cell, cell)], accepted=True, margin=margin),
            location=("", 0, ""),
            accepted=[stored[cell]],
        )
        for cell in stored
        for relation, margin in GATES.items()
    ]
    cells = [CellRun(**cell._asdict(), status="passed", edit=list(edit)) for cell in stored]
    run = Run(study="s", k=3, metrics=list(metrics), baseline="new", cells=cells, gates=gates)
    return make_report(run, rows)


def unfolded(text):
    return re.sub(r"<details>.*</details>", "", text, flags=re.DOTALL)


def test_the_comment_leads_with_the_verdict_and_what_changed():
    text = summary(Grid(report(now(), before(), ["- Be right.", "+ Be brief."])))
    assert unfolded(text).splitlines()[:11] == [
        "### s: 2 of 3 gates failed",
        "",
        "**new against ACCEPTED on m (d), 80 users**",
        "",
        "| metric | accepted | now | change (90% interval) | verdict |",
        "| :-- | --: | --: | --: | --: |",
        "| nDCG@3 | 1.000 | 0.850 | -0.150 (-0.217 to -0.083) | **fail** |",
        "| Hit@3 | 1.000 | 0.950 | -0.050 (-0.111 to +0.003) |  |",
        "| USD/1k users | 1.00 | 1.50 | +50.0% | **fail** |",
        "| failure rate | 0.0% | 5.0% | +5.0 points | pass |",
        "| p95 latency | 1.00 s | 2.50 s | +1.50 s |  |",
    ]
    matches(
        text[text.index("<details>") :],
        *("```diff", "- Be right.", "+ Be brief.", "```"),
        "| country=JP | 20 | 1.000 | 0.400 | -0.600 (-0.696 to -0.504) |",
        "| u000 | 1.000 | 0.000 | 1 to 7 |",
        "| u016 | 1.000 | 0.500 | 1 to 3 |",
    )
    assert "country=US" not in text


def test_the_interval_is_the_one_that_the_verdict_rests_on():
    verdict = gate(now(), accepted=before(), margin=0.05)
    low, high = verdict.change.figures[0].interval
    assert f"90% interval {low:+.3f} to {high:+.3f}" in verdict.message


@pytest.mark.parametrize(("prompts", "metrics"), [(1, 2), (1, 9), (3, 2), (40, 5)])
def test_the_comment_stays_short_and_every_failure_is_counted(prompts, metrics):
    names = ["new", *(f"prompt_{n}" for n in range(1, prompts))]
    rows, accepted = ([one for name in names for one in side(name)] for side in (now, before))
    metrics = [f"ndcg@{k}" for k in range(3, 3 + metrics)]
    rows = [replace(one, scores=dict.fromkeys(metrics, one.ndcg)) for one in rows]
    text = summary(Grid(report(rows, accepted, metrics=metrics)))
    assert len(unfolded(text).split()) <= 150
    assert len(text) < 65_536
    matches(unfolded(text), f"### s: {2 * prompts} of {3 * prompts} gates failed", "|*nDCG@3*fail*")


def test_what_is_unchanged_is_folded():
    text = summary(Grid(report(now() + before("kept"), before() + before("kept"))))
    assert "kept" not in unfolded(text)
    matches(text, "*<summary>Unchanged</summary>", "- kept against ACCEPTED on m (d)")
    assert "<b>unchanged:</b> new against ACCEPTED" in html_table(report(before(), before()))
    text = summary(Grid(report(before(), before())))
    assert "|" not in unfolded(text)
    assert "found no change since the scores were accepted." in unfolded(text)


def test_a_new_price_is_a_change():
    rows = [replace(one, cost=0.0011) for one in before()]
    assert "| 1.00 | 1.10 | +10.0% | pass |" in unfolded(summary(Grid(report(rows, before()))))


def test_scores_accepted_with_no_latency_show_it_as_unknown():
    accepted = [replace(one, latency=None) for one in before()]
    assert "| p95 latency | unknown | 2.50 s |  |  |" in summary(Grid(report(now(), accepted)))


def test_an_edit_cannot_leave_its_fence():
    text = summary(Grid(report(now(), before(), ["  ````", "+ \x1b[2J\n```"])))
    assert "`````diff\n  ````\n+ \\x1b[2J\\n```\n`````\n" in text


def test_the_terminal_has_the_same_order_on_one_screen():
    made = report(now(), before(), ["- Be right.", "+ Be brief."])
    lines = list(terminal_lines(made, 80))
    assert len(lines) <= 24
    matches(
        "\n".join(lines),
        "2 of 3 gates failed.",
        "nDCG@3 *1.000 *0.850 *-0.150 (-0.217 to -0.083) *fail",
        "new moved most in country=JP: nDCG@3 -0.600 on 20 users.",
        "fail: test_new_no_worse_than",
    )
    rest = ["+ Be brief.", "u000 *1 to 7", "pass: test_new_fails_no_more_than", "prompt *nDCG@3*"]
    matches("\n".join(terminal_lines(made, 80, verbose=True)), *rest)
    assert not any(line.startswith(("pass:", "+", "u000", "prompt")) for line in lines)


def test_the_terminal_promises_the_problems_that_lost_only_if_some_did():
    for new, old, has_losses in (now(), before(), True), (before(), now(), False):
        last = terminal_lines(report(new, old), 200)[-1]
        assert (last[:7], "the problems that lost most" in last) == ("-v adds", has_losses)


@pytest.mark.parametrize(
    ("names", "header"),
    [
        (["new"], "| metric | old | new | change (95% interval) |"),
        (["new", "newer"], "| comparison | metric | old | prompt | change (95% interval) |"),
    ],
)
def test_the_table_of_two_prompts_is_headed_by_their_names(names, header):
    rows = [*before("old"), *(row for name in names for row in now(name))]
    old, *others = by_cell(rows)
    claims = [Claim(relation="beats", pairs=[(cell, old)]) for cell in others]
    gates = [GateRun(id=str(c.pairs), claim=c, location=("", 0, "")) for c in claims]
    cells = [CellRun(**cell._asdict(), status="passed") for cell in (old, *others)]
    run = Run(study="s", k=3, baseline="old", cells=cells, gates=gates)
    text = summary(Grid(made := make_report(run, rows)))
    assert sum(line.startswith("new against old") for line in terminal_lines(made, 200)) == 1
    matches(text, f"{header}*", "*nDCG@3 | 1.000 | 0.850 |*", "| problem | old | new | place*")
    assert "| segment | users | old | new |" in text
