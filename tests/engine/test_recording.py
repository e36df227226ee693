"""Recording and replay, through real pytest runs with simulated models."""

import json
import shlex
import signal

import pytest
from project import problem, read_lines

TWO_TURNS = """
@prompt
def mine(chat):
    chat.ask("{}")
"""
SCRIPT = """
replies = iter({})
def call(messages):
    answer(messages)
    return Reply(next(replies), 100, 10)
"""


def scripted(project, *replies, before="", prompts="[baseline]"):
    """One user, whose positive is candidate 2, and a model that gives these replies in turn."""
    project.dataset("d", [problem(1)])
    project.study(
        before=SCRIPT.format(list(replies)) + before,
        prompts=prompts,
        models="[model(call=call)]",
    )


def test_replay_calls_nothing_and_gives_the_same_bytes(project, workers):
    project.study(prompts="[baseline, rephrase]")
    project.record(workers).assert_outcomes(passed=2)
    assert project.calls() == 20 + 40
    files = [project.path / "reports/s/results.jsonl", project.cassette("rephrase")]
    recorded = [path.read_bytes() for path in files]
    for run in (project.run, project.record):
        run().assert_outcomes(passed=2)
        assert project.calls() == 0
        assert [path.read_bytes() for path in files] == recorded


def test_a_row(project):
    project.study(prompts="[rephrase]")
    project.record()
    row = project.rows()[1]
    assert row.pop("latency") >= 0
    assert row == {
        "problem": "a379997664ad",
        "calls": "feabb5037c88",
        "dataset": "d",
        "user": "u001",
        "user_type": "heavy",
        "model": "sim",
        "prompt": "rephrase",
        "rank": 2,
        "ndcg": pytest.approx(0.6309297535714575),
        "hit": 1,
        "ranking": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
        "positive": 2,
        "ranked": 10,
        "attempts": 1,
        "finish_reason": "stop",
        "input_tokens": 2000,
        "output_tokens": 20,
        "cost": 0.00204,
        "id": "u001",
        "repeat": 1,
        "segments": {},
        "grades": [[2, 1]],
        "scores": {"ndcg": pytest.approx(0.6309297535714575), "hit": 1},
        "unreadable": 0,
        "cut_off": 0,
        "unknown_ids": 0,
        "format": 2,
    }


def test_a_missing_recording_gives_the_command_that_records_it(project, workers):
    project.study(models='[model("it\'s/v1:0")]')
    result = project.run(workers)
    result.assert_outcomes(failed=2)
    assert project.calls() == 0
    assert not (project.path / "cassettes").exists()
    assert "Traceback" not in result.stdout.str()
    command = next(
        line for line in result.outlines if line.startswith("  pytest") and "right" in line
    )
    project.run(*shlex.split(command)[1:]).assert_outcomes(passed=2)
    project.run().assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"before": TWO_TURNS.format("Think twice.")}, ["- Think.", "+ Think twice."]),
        (
            {"before": TWO_TURNS.format('Think.", max_tokens=9, stop="x')},
            ["A turn's max_tokens changed from None to 9.", "A turn's stop changed."],
        ),
        (
            {"models": "[model(temperature=0.2)]"},
            ["The model's temperature changed from 0.1 to 0.2."],
        ),
        ({"models": "[model(id='other')]"}, ["The model's id changed from 'sim' to 'other'."]),
        ({"models": "[model(revision=2)]"}, ["The model's revision changed from None to '2'."]),
    ],
    ids=["prompt", "turn's setting", "temperature", "id", "revision"],
)
def test_a_change_makes_the_recording_stale_and_is_shown(project, change, shown):
    study = {"before": TWO_TURNS.format("Think."), "prompts": "[mine]"}
    project.study(**study)
    project.record()
    project.study(**study | change)
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["cassettes/s/d/sim/mine.jsonl is stale*20 of 20 users*", *shown, "  pytest *"]
    )
    assert any("conversation" in line for line in result.outlines) == ("- Think." in shown)
    assert project.rows() == []


def test_transport_and_price_do_not_make_it_stale_and_a_declared_price_wins(project):
    project.study(prompts="[baseline]")
    project.record()
    moved = "api_key='k', api_base='http://127.0.0.1:1', timeout=3, concurrency=2"
    project.study(prompts="[baseline]", models=f"[model(price=None, {moved})]")
    project.run().assert_outcomes(passed=1)
    assert project.report()["cells"][0]["cost"] == 0.0204
    project.study(prompts="[baseline]", models="[model(price=(10, 0))]")
    project.run()
    assert project.report()["cells"][0]["cost"] == 0.2


@pytest.mark.parametrize("model", ["model(price=None)", "model(call=lambda said: '[1]')"])
def test_an_unknown_cost_is_never_zero(project, model):
    project.study(prompts="[baseline]", models=f"[{model}]")
    project.record().stdout.fnmatch_lines(["baseline * unknown *"])
    assert {row["cost"] for row in project.rows() + project.report()["cells"]} == {None}


def test_more_users_buy_only_the_new_calls(project):
    project.study(prompts="[baseline]", users=3)
    project.record()
    assert project.calls() == 6
    project.study(prompts="[baseline]", users=5)
    project.run().stdout.fnmatch_lines(["*lacks calls for 4 of 10 users, the first being 'u006'."])
    project.record()
    assert project.calls() == 4


def test_an_unreadable_answer_is_asked_for_again_and_only_the_last_turn(project):
    scripted(project, "thoughts", "", "no", "[2]", prompts="[rephrase]")
    for run in (project.record, project.run):
        run()
        [row] = project.rows()
        assert (row["rank"], row["ranked"], row["attempts"], row["input_tokens"]) == (1, 1, 3, 400)
    assert project.calls() == 4


def test_five_unreadable_answers_are_a_counted_failure(project):
    scripted(project, *["[]"] * 9)
    project.record().stdout.fnmatch_lines(["baseline * 100.0%"])
    [row] = project.rows()
    assert (row["ranked"], row["attempts"], project.calls()) == (0, 5, 5)


def test_another_parser_replays_the_attempts_that_were_recorded(project):
    def with_parser(parse):
        scripted(
            project,
            "two",
            "[1]",
            before=f"mine = prompt(parse={parse})(baseline).named('p')",
            prompts="[mine]",
        )

    with_parser("parse_numbers")
    project.record()
    assert project.calls() == 2
    with_parser("lambda reply, problem: ['c1'] if reply == 'two' else []")
    project.run().assert_outcomes(passed=1)
    assert [(row["rank"], row["attempts"]) for row in project.rows()] == [(1, 2)]
    with_parser("lambda reply, problem: []")
    project.record().assert_outcomes(passed=1)
    assert [(row["ranked"], row["attempts"]) for row in project.rows()] == [(0, 2)]
    assert project.calls() == 0


def test_attempts_cut_short_by_an_outage_are_not_a_failure_to_rank(project):
    scripted(project, "no", "no")
    project.record().assert_outcomes(failed=1)
    project.run().assert_outcomes(failed=1)
    scripted(project, "[2]")
    project.record()
    assert [(row["rank"], row["attempts"]) for row in project.rows()] == [(1, 3)]


def test_a_parser_that_raises_loses_no_reply(project):
    scripted(project, "[2]", before="p = prompt(parse=lambda *_: 1 / 0)(baseline)", prompts="[p]")
    project.record().stdout.fnmatch_lines(["*ZeroDivisionError*"])
    scripted(project, before="p = prompt(baseline)", prompts="[p]")
    project.run().assert_outcomes(passed=1)


@pytest.mark.parametrize("mode", ["none", "new_episodes"])
def test_a_prompt_cannot_swallow_a_missing_call_or_an_outage(project, mode):
    swallows = """
@prompt
def mine(chat):
    try:
        chat.ask("Think.")
    except Exception:
        pass
    return ["c1"]
"""
    scripted(project, before=swallows, prompts="[mine]")
    project.run(f"--recprompt-record={mode}").assert_outcomes(failed=1)


def test_self_consistency_draws_separate_samples_and_replays_them_in_order(project):
    scripted(project, "one", "two", "[2]", prompts="[self_consistency(rephrase)]")
    project.record()
    project.run().assert_outcomes(passed=1)
    header = read_lines(project.cassette("self_consistency_rephrase"))[0]
    assert header["requests"][-1][2]["content"].endswith("{1: 'one', 2: 'two'}")


def test_each_distinct_item_is_summarised_once_and_paid_for_apart(project):
    project.study(
        prompts="[summarize_item]",
        before="""
        def call(messages):
            answer(messages)
            return Reply("[1] " + messages[-1]["content"][-210:], 1000, 10)
        """,
        models="[model(call=call)]",
    )
    result = project.record()
    items = 20 + 10 + 1  # a history item each, ten others and the liked one
    assert project.calls() == items + 20
    [cell] = project.report()["cells"]
    assert (cell["cost"], cell["shared_cost"]) == pytest.approx((20 * 0.00102, items * 0.00102))
    result.stdout.fnmatch_lines(["USD/1k leaves out 0.0316 USD for summarize_item's calls*"])


def test_calls_are_in_flight_together_up_to_the_cap(project):
    project.study(
        before="""
        import threading
        together, room = threading.Barrier(4, timeout=30), threading.Semaphore(4)
        def call(messages):
            assert room.acquire(blocking=False), "over the cap"
            together.wait()
            room.release()
            return "[1]"
        """,
        models="[model(call=call, concurrency=4)]",
    )
    project.record().assert_outcomes(passed=2)


def test_two_tests_of_one_cell_buy_it_once(project):
    again = "@study.parametrize\ndef test_again(cell):\n    cell.run()"
    project.study(again, prompts="[baseline]")
    for mode in ("new_episodes", "rewrite"):
        project.run(f"--recprompt-record={mode}", "-n2").assert_outcomes(passed=2)
        assert (project.calls(), len(project.rows())) == (20, 20)


DIES = """
import itertools, signal, time
numbers = itertools.count(1)
def call(messages):
    if next(numbers) == int(os.environ.get("DIE_AT", 0)):
        {}
    return answer(messages)
"""


@pytest.mark.parametrize(
    ("death", "kept"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 7),
        ("raise ConnectionError('down')", 7),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(1)", 8),
    ],
    ids=["killed", "outage", "ctrl-c waits for the call in flight"],
)
def test_an_interrupted_recording_keeps_what_it_bought(project, monkeypatch, ctrl_c, death, kept):
    before = DIES.format(death)
    project.study(before=before, prompts="[baseline]", models="[model(call=call, concurrency=1)]")
    monkeypatch.setenv("DIE_AT", "8")
    result = project.pytester.runpytest_subprocess("--recprompt-record=new_episodes")
    assert result.ret in (1, 2, -signal.SIGKILL)
    assert project.calls() == kept
    with project.cassette().open("a") as file:
        file.write('{"key": "torn')
    monkeypatch.delenv("DIE_AT")
    project.record().assert_outcomes(passed=1)
    assert project.calls() == 20 - kept
    keys = [line["key"] for line in read_lines(project.cassette())[1:]]
    assert keys == sorted(set(keys))


def test_rewrite_keeps_the_old_recording_until_the_new_one_is_whole(project, monkeypatch):
    before = DIES.format("raise ConnectionError('down')")
    project.study(before=before, prompts="[baseline]", models="[model(call=call, concurrency=1)]")
    project.record()
    old = project.cassette().read_bytes()
    assert project.calls() == 20
    monkeypatch.setenv("DIE_AT", "8")
    project.run("--recprompt-record=rewrite").assert_outcomes(failed=1)
    assert project.cassette().read_bytes() == old
    monkeypatch.delenv("DIE_AT")
    project.run("--recprompt-record=rewrite").assert_outcomes(passed=1)
    assert project.calls() == 20
    assert list(project.cassette().parent.iterdir()) == [project.cassette()]


def test_rewrite_spares_the_cells_that_were_only_brought_in(project):
    project.study()
    project.record()
    assert project.calls() == 40
    project.run("--recprompt-record=rewrite", "-k", "right").assert_outcomes(passed=2)
    assert project.calls() == 20


def test_new_episodes_uses_what_an_unfinished_rewrite_bought(project, monkeypatch):
    before = DIES.format("raise ConnectionError('down')")
    project.study(before=before, prompts="[baseline]", models="[model(call=call, concurrency=1)]")
    monkeypatch.setenv("DIE_AT", "8")
    project.run("--recprompt-record=rewrite").assert_outcomes(failed=1)
    monkeypatch.delenv("DIE_AT")
    project.record().assert_outcomes(passed=1)
    assert project.calls() == 20
    assert list(project.cassette().parent.iterdir()) == [project.cassette()]


def test_ctrl_c_under_xdist_waits_for_a_slow_call(project, monkeypatch):
    # As a terminal does, signal the controller and the worker. xdist alone would wait 15 s.
    death = (
        "time.sleep(1); [os.kill(pid, 2) for pid in (os.getppid(), os.getpid())]; time.sleep(18)"
    )
    project.pytester.makeconftest("import signal; signal.signal(2, signal.default_int_handler)")
    project.study(
        before=DIES.format(death), prompts="[baseline]", models="[model(call=call, concurrency=1)]"
    )
    monkeypatch.setenv("DIE_AT", "2")
    result = project.pytester.runpytest_subprocess("--recprompt-record=new_episodes", "-n1")
    assert result.ret == 2
    assert len(read_lines(project.cassette())[1:]) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"key": 5}', ":3: not a recorded call*"),
        (json.dumps({"format": 2}), ":3: format 2 is newer*"),
    ],
)
def test_a_damaged_cassette_is_refused_and_left_alone(project, line, message):
    project.study(prompts="[baseline]")
    project.record()
    lines = project.cassette().read_text().splitlines()
    project.cassette().write_text(damaged := "\n".join([*lines[:2], line, *lines[2:]]))
    project.record().stdout.fnmatch_lines(["cassettes/s/d/sim/baseline.jsonl" + message])
    assert project.cassette().read_text() == damaged


def test_windows_line_ends_replay(project):
    project.study(prompts="[baseline]")
    project.record()
    project.cassette().write_bytes(project.cassette().read_bytes().replace(b"\n", b"\r\n"))
    project.run().assert_outcomes(passed=1)


def test_odd_text_survives_everywhere(project, workers):
    odd = "{x} %s \x1b[2J \u2028 \ud83d 日本"
    project.dataset("d", [problem(number) | {"user": f"{odd}{number}"} for number in range(2)])
    project.study(
        prompts=f"[baseline, rephrase.named({odd!a})]",
        models=f"[model(call=lambda said: {odd + ' [2]'!a})]",
    )
    for run in (project.record, project.run):
        result = run(workers)
        result.assert_outcomes(passed=2)
        assert "\x1b" not in result.stdout.str()
        assert [row["user"] for row in project.rows(odd)] == [f"{odd}0", f"{odd}1"]
