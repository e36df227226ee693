"""The conversations that a run samples for its report, and --recprompt-show."""

import json

import pytest

from pytest_recprompt.engine.conversations import abridged, transcript

MUTE = """
@prompt
def mute(chat):
    chat.ask("Think first.")
    chat.closing = "Say nothing."
def reply(messages):
    return "No \\x1b[31midea" if messages[-1]["content"] == "Say nothing." else answer(messages)
"""


def conversations(project):
    return json.loads((project.path / "reports/s/run.json").read_bytes())["conversations"]


def test_failures_and_the_largest_disagreements_come_with_the_baselines_side(project, workers):
    project.study(before=MUTE, prompts="[right, mute, baseline]", models="[model(call=reply)]")
    project.record()
    project.run(workers)
    found = {(one["prompt"], one["user"], one["why"]): one for one in conversations(project)}
    # The baseline ranks in the given order, so it does worst where the positive is the tenth.
    assert sorted(found) == [
        *(("baseline", user, "baseline") for user in ("u000", "u001", "u009", "u019")),
        *(("mute", user, "failure") for user in ("u000", "u001")),
        *(("right", user, "disagreement") for user in ("u009", "u019")),
    ]
    failure = found["mute", "u001", "failure"]
    assert failure["candidates"][:2] == ["Other A", "Liked"]
    assert failure["turns"].count(["note", "Asked again."]) == 4
    assert "Seen 1" in str(failure["turns"])


COUNTED = """
@ranker
def old(problem):
    answer([])
    return [item["id"] for item in problem.candidates]
"""


@pytest.mark.parametrize("order", ["-n2", "-pbackwards"])
def test_the_baseline_runs_once_and_the_sample_is_the_same_in_any_order(project, order):
    project.pytester.syspathinsert()
    project.pytester.makepyfile(
        backwards="def pytest_collection_modifyitems(items): items.reverse()"
    )
    grid = {"prompts": "[old, right]", "models": "[model(call=lambda said: '[3]')]"}
    project.study(before=COUNTED, baseline="old", **grid)
    project.record(order).assert_outcomes(passed=2)
    assert project.calls() == 20
    sample = conversations(project)
    assert [chat["why"] for chat in sample] == ["baseline"] * 2 + ["disagreement"] * 2
    project.run()
    assert conversations(project) == sample


def test_a_baseline_whose_test_is_skipped_is_not_run(project, workers):
    cells = """
    @study.parametrize
    def test_ranking(cell):
        pytest.skip() if cell.prompt is old else cell.run()
    """
    grid = {"prompts": "[old, right]", "models": "[model(call=lambda said: '[3]')]"}
    project.study(before=COUNTED, cells=cells, baseline="old", **grid)
    project.record(workers).assert_outcomes(passed=1, skipped=1)
    assert (project.calls(), conversations(project)) == (0, [])


def test_all_keeps_everyones_and_none_leaves_no_history_request_or_reply_in_any_file(project):
    source = """
    @prompt
    def new(chat):
        chat.ask("A private question.")
        chat.closing += " Be right."
    def reply(messages):
        is_mute = "Seen 3" in str(messages) or "private" in messages[-1]["content"]
        return Reply("A private reply." if is_mute else answer(messages).text, 9, 9)
    """
    gate = "test_holds = study.expect(new).no_worse_than(ACCEPTED, margin=0.05)"
    grid = {"prompts": "[baseline, new]", "models": "[model(call=reply)]"}
    project.study(gate, before=source, **grid)
    project.record("--recprompt-accept")
    project.study(gate, before=source.replace("Be right.", "Be wrong."), **grid)

    def found():
        files = [path for path in (project.path / "reports").rglob("*") if path.is_file()]
        texts = ("Seen 1", "private question", "private reply", "Be right", "Be wrong")
        return {text for text in texts for path in files if text.encode() in path.read_bytes()}

    project.record("--recprompt-conversations=all")
    assert len({(one["prompt"], one["user"]) for one in conversations(project)}) == 2 * 20
    assert found() >= {"Seen 1", "private question", "private reply", "Be wrong"}
    project.run("--recprompt-conversations=none")
    assert (project.verdicts(), found()) == ({"test_holds": "fail"}, set())
    assert "Liked" in (project.path / "reports/s/report.html").read_text(encoding="utf-8")


def test_show_prints_one_user_in_the_selected_cells(project, workers):
    project.study(before=MUTE, prompts="[baseline, mute]", models="[model(call=reply)]")
    project.record()
    result = project.run("--recprompt-show=u007", "-k", "mute", workers)
    result.stdout.fnmatch_lines(
        [
            "---- mute-sim-d, user u007 ----",
            "*Seen 7*",
            "  Say nothing.",
            "  No \\x1b[[]31midea",
            "* [[]8] Liked (at random)  <- relevant, grade 1",
        ]
    )
    result.stdout.no_fnmatch_line("---- baseline*")
    result = project.run("--recprompt-show=7")
    result.stdout.fnmatch_lines(["No selected cell has a user '7' to show. They have 'u000', *"])


def said(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def test_a_transcript_holds_each_message_once_and_marks_a_fork():
    exchanges = [(said("a"), "b"), (said("a", "b", "c"), "d"), (said("a", "b", "e"), "f")]
    note = "A new chat, which keeps the first 2 messages."
    assert [text for _, text in transcript(exchanges)] == ["a", "b", "c", "d", note, "e", "f"]


def test_a_long_conversation_says_what_it_lost():
    turns = abridged([("user", "ab" * 50)] * 100, 8)
    assert turns[11:13] == [("user", "abab [...] abab"), ("note", "76 messages are left out.")]
