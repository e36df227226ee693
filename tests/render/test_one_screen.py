"""The terminal's output keeps to one screen, whatever the study. All results are simulated."""

import pytest
from msgspec.structs import replace
from rich.cells import cell_len
from simulated_grid import cell, report

from pytest_recprompt.analysis.gates.verdicts import GateVerdict
from pytest_recprompt.analysis.warnings import ReportWarning
from pytest_recprompt.render.blocks import NOTES, STUDY, Block, Priority, fit
from pytest_recprompt.render.terminal import terminal_lines


@pytest.fixture(scope="module")
def large():
    """A hundred options, sixty failed gates and eight warnings."""
    prompts = ["baseline", *(f"prompt_{n}" for n in range(1, 20))]
    cells = [
        cell(prompt, f"model_{model}", users=20, skill=0.5 + place / 10)
        for place, prompt in enumerate(prompts)
        for model in range(5)
    ]
    gates = [
        GateVerdict(f"test_{n}", "fail", "failed", ["It is not shown. " * 6]) for n in range(60)
    ]
    warnings = [ReportWarning(f"kind_{n}", "Something is amiss. " * 7, []) for n in range(8)]
    return replace(report(*cells), gates=gates, warnings=warnings)


@pytest.mark.parametrize("width", [80, 100, 200])
def test_a_large_study_has_its_verdict_one_table_the_answer_and_three_warnings(large, width):
    lines = terminal_lines(large, width)
    assert len(lines) <= 40
    assert max(map(cell_len, lines)) <= width
    assert lines[0] == "60 of 60 gates failed."
    [header] = [place for place, line in enumerate(lines) if line.startswith("prompt ")]
    best = large.answer.options[0]
    assert lines[header + 1].split()[:2] == [best.prompt, best.model]
    assert any(line.startswith("(chance)") for line in lines)
    assert sum(line.startswith("warning: ") for line in lines) == 3
    text = " ".join(" ".join(lines).split())
    assert "more rows are left out." in text
    assert f"Highest score: {best.name}" in text
    assert "-v adds 5 more warnings (kind_3, kind_4, kind_5, kind_6, kind_7)" in text
    assert "Wilcoxon" not in text


def test_verbose_has_all_that_the_screen_left_out(large):
    lines = terminal_lines(large, 100, verbose=True)
    assert sum(line.startswith("fail: ") for line in lines) == 60
    assert sum(line.startswith("warning: ") for line in lines) == 8
    assert sum(" model_" in line and "%" in line and "USD" not in line for line in lines) == 100
    assert "Wilcoxon" in "".join(lines)
    assert "-v adds" not in "".join(lines)


def test_the_answer_is_left_out_with_a_note_that_does_not_fit():
    note = Block(NOTES, Priority.NOTE, "A long note. " * 9)
    answer = Block(STUDY, Priority.ANSWER, "Use this.")
    assert fit([answer, note], 20, lambda block: len(block.text)) == ([], [answer, note])
    assert fit([answer, note], 200, lambda block: len(block.text)) == ([answer, note], [])
