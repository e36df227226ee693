"""Recording through real pytest runs: its commands, its workers, and being stopped."""

import shlex
import signal
import subprocess
import sys
from collections import Counter

import pytest
from forking import run_pytest
from loopback import completion, failure
from project import problem, read_lines

from pytest_recprompt.cassettes import calls

KEY = "sk-test-0123456789abcdef"
PYTEST = [sys.executable, "-m", "pytest", "--recprompt-record=new_episodes", "-q"]
DIES = """
import itertools, pathlib, signal, time
numbers = itertools.count(1)
def until_ctrl_c_is_noticed():
    for _ in range(3000):
        if "waiting for the calls in flight" in pathlib.Path("stderr").read_text():
            return
        time.sleep(0.02)
def call(messages):
    if next(numbers) == int(os.environ.get("DIE_AT", 0)):
        {}
    return answer(messages)
"""


def stored(project):
    return sum(
        len(calls.read_calls(path).calls) for path in project.path.glob("cassettes/**/*.jsonl")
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


def test_a_stale_recording_fails_its_cell_and_leaves_no_rows(project):
    project.study(prompts="[baseline]")
    project.record()
    project.study(prompts="[baseline]", models="[model(revision=2)]")
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["cassettes/s/d/sim/baseline.jsonl is stale*", "  pytest *"])
    assert project.rows() == []


def test_the_engines_warnings_reach_the_terminal(project):
    project.study(prompts="[baseline]")
    project.record()
    project.cassette().write_text("<<<<<<< HEAD\n" + project.cassette().read_text())
    project.run().stdout.fnmatch_lines(["warning: cassettes/s/* has merge-conflict markers*"])


def test_two_tests_of_one_cell_buy_it_once(project):
    again = "@study.parametrize\ndef test_again(cell):\n    cell.run()"
    project.study(again, prompts="[baseline]")
    for mode in ("new_episodes", "rewrite"):
        project.run(f"--recprompt-record={mode}", "-n2").assert_outcomes(passed=2)
        assert (project.calls(), len(project.rows())) == (20, 20)


def test_rewrite_spares_the_cells_that_were_only_brought_in(project):
    project.study()
    project.record()
    assert project.calls() == 40
    project.run("--recprompt-record=rewrite", "-k", "right").assert_outcomes(passed=2)
    assert project.calls() == 20


@pytest.mark.no_shortcuts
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


@pytest.mark.parametrize(
    ("death", "kept"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 7),
        ("os.kill(os.getpid(), signal.SIGINT); until_ctrl_c_is_noticed()", 8),
    ],
    ids=["killed", "ctrl-c waits for the call in flight"],
)
def test_an_interrupted_recording_keeps_what_it_bought(project, monkeypatch, death, kept):
    before = DIES.format(death)
    project.study(before=before, prompts="[baseline]", models="[model(call=call, concurrency=1)]")
    monkeypatch.setenv("DIE_AT", "8")
    result = run_pytest("--recprompt-record=new_episodes")
    assert result.ret in (1, 2, -signal.SIGKILL)
    assert project.calls() == kept
    with project.cassette().open("a") as file:
        file.write('{"key": "torn')
    monkeypatch.delenv("DIE_AT")
    project.record().assert_outcomes(passed=1)
    assert project.calls() == 20 - kept
    keys = [line["key"] for line in read_lines(project.cassette())[1:]]
    assert keys == sorted(set(keys))


def test_ctrl_c_under_xdist_waits_for_a_slow_call(project, monkeypatch):
    # As a terminal does, signal the controller and the worker.
    death = (
        "time.sleep(1); [os.kill(pid, 2) for pid in (os.getppid(), os.getpid())]; "
        "until_ctrl_c_is_noticed(); time.sleep(2)"
    )
    # xdist alone would kill the worker after so many seconds, in place of its usual 10.
    project.pytester.makeconftest(
        "from xdist.workermanage import NodeManager; NodeManager.EXIT_TIMEOUT = 0.1"
    )
    project.study(
        before=DIES.format(death), prompts="[baseline]", models="[model(call=call, concurrency=1)]"
    )
    monkeypatch.setenv("DIE_AT", "2")
    result = run_pytest("--recprompt-record=new_episodes", "-n1")
    assert result.ret == 2
    assert len(read_lines(project.cassette())[1:]) == 2


def test_concurrency_holds_across_workers(project):
    project.study(
        before="""
        import glob, tempfile, time
        def call(messages):
            with tempfile.NamedTemporaryFile(prefix="flying", dir="."):
                with open("seen", "a") as file:
                    print(len(glob.glob("flying*")), os.getpid(), file=file)
                time.sleep(0.15)
            return "[1]"
        """,
        models="[model(call=call, concurrency=3)]",
    )
    project.record("-n2").assert_outcomes(passed=2)
    seen = [line.split() for line in (project.path / "seen").read_text().splitlines()]
    assert (len(seen), max(int(flying) for flying, _ in seen)) == (40, 3)
    assert len({worker for _, worker in seen}) == 2


def test_the_pace_holds_across_workers(project):
    project.study(
        before="""
        import time
        def call(messages):
            with open("times", "a") as file:
                print(time.time(), file=file)
            return "[1]"
        """,
        models="[model(call=call, requests_per_minute=600)]",
    )
    project.record("-n2").assert_outcomes(passed=2)
    times = [float(line) for line in (project.path / "times").read_text().split()]
    assert max(times) - min(times) > 3.4  # 39 gaps of 0.1 s, less any delay of the first call


def test_a_hopeless_model_stops_once_and_the_other_replays_with_no_key_or_litellm(
    project, server, workers
):
    """One run for both, as each worker takes seconds to load litellm."""
    outages = iter([failure(429, "Slow down", retry_after="0"), failure(500, "Oops")])
    refusal = failure(401, f"Incorrect API key provided: {KEY}")
    server.respond = lambda sent: refusal if sent["model"] == "bad" else next(outages, completion())
    reach, prompts = f"api_base={server.url!r}, api_key={KEY!r}", "[baseline, rephrase, wrong]"
    bad = f"Model('bad', id='openai/bad', {reach}, concurrency=2)"
    project.dataset("d", 12)
    project.study(prompts=prompts, models=f"[{bad}, Model('sim', id='openai/sim', {reach})]")
    result = project.record(workers, "-rN", "--showlocals")
    result.assert_outcomes(passed=3, failed=3)
    sent = Counter(request["model"] for request in server.requests)
    assert sent["bad"] <= 2
    assert result.stdout.str().count("Set the provider's API key") == 1
    result.stdout.fnmatch_lines(["Model 'bad' failed: *", "  pytest *-record=new_episodes"])
    assert KEY not in result.stdout.str() + (project.path / "junit.xml").read_text()
    recorded = project.rows()
    assert (sent["sim"], stored(project)) == (48 + 2, 48)
    assert {(row["model"], row["attempts"]) for row in recorded} == {("sim", 1)}

    project.study(
        "def test_no_litellm(): assert 'litellm' not in __import__('sys').modules",
        prompts=prompts,
        models="[Model('sim', id='openai/sim')]",
    )
    run_pytest().assert_outcomes(passed=4)
    assert (project.rows(), len(server.requests)) == (recorded, sent.total())


@pytest.mark.parametrize("victim", ["os.getpid()", "0"], ids=["a worker", "everything"])
def test_sigkill_under_xdist_loses_only_the_calls_in_flight(project, victim):
    project.study(
        before=f"""
        import signal
        from simulated import CALLS
        def call(messages):
            reply = answer(messages)
            if len(CALLS.read_text().split()) >= 25 and os.path.exists("armed"):
                os.rename("armed", "fired")
                os.kill({victim}, signal.SIGKILL)
            return reply
        """,
        prompts="[baseline, right, wrong]",
        models="[model(call=call, concurrency=2)]",
    )
    (project.path / "armed").touch()
    # In a session of its own, so that the signal to its group reaches nothing else.
    killed = subprocess.run([*PYTEST, "-n2"], capture_output=True, start_new_session=True)
    assert killed.returncode in (1, -signal.SIGKILL)
    kept = stored(project)
    assert 0 <= project.calls() - kept <= 2
    project.record("-n2").assert_outcomes(passed=3)
    assert project.calls() == 60 - kept
    resumed = [row | {"latency": 0} for row in project.rows()]
    project.run("--recprompt-record=rewrite")
    assert [row | {"latency": 0} for row in project.rows()] == resumed


def test_two_runs_of_one_cell_at_once_buy_it_once(project):
    project.study(
        before="""
        import glob, time
        open(f"ready{os.getpid()}", "w").close()
        def call(messages):
            while len(glob.glob("ready*")) < 2:
                time.sleep(0.05)
            time.sleep(0.1)
            return answer(messages)
        """,
        prompts="[baseline]",
        models="[model(call=call, concurrency=1)]",
    )
    runs = [subprocess.Popen(PYTEST, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert project.calls() == stored(project) == 20


def test_no_call_counts_as_in_flight_while_litellm_loads(project, server):
    model = f"Model('sim', id='openai/sim', api_base={server.url!r}, api_key={KEY!r})"
    project.dataset("d", 1)
    project.study(prompts="[baseline]", models=f"[{model}]")
    project.pytester.makeconftest(
        """
        import sys

        def pytest_sessionstart(session):
            def watch(event, arguments):
                if event == "import" and arguments[0] == "litellm":
                    recording = session.config.pluginmanager.get_plugin("recprompt-recording")
                    print("in flight:", recording.coordinator.limiter.in_flight)

            sys.addaudithook(watch)
        """
    )
    result = run_pytest("--recprompt-record=new_episodes", "-s")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*in flight: 0"])


def test_rankers_that_make_their_clients_on_import_replay_with_no_key(project, server, monkeypatch):
    project.study(
        before=f"""
        import openai
        client = openai.OpenAI(base_url={server.url!r})
        waiting = openai.AsyncOpenAI(base_url={server.url!r})
        def request(problem):
            return dict(model="m", messages=[dict(role="user", content=problem.user)])
        @ranker
        def mine(problem):
            return [client.chat.completions.create(**request(problem)).choices[0].message.content]
        @ranker
        async def yours(problem):
            response = await waiting.chat.completions.create(**request(problem))
            return [response.choices[0].message.content]
        """,
        prompts="[mine, yours]",
        models="[]",
    )
    server.respond = lambda request: completion("c1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    result = project.record("--recprompt-budget=1")
    result.stderr.fnmatch_lines(["*cannot hold for 'mine'*"])
    project.record().assert_outcomes(passed=2)
    recorded = project.rows()
    monkeypatch.delenv("OPENAI_API_KEY")
    for workers in ("-n0", "-n2"):
        project.run(workers).assert_outcomes(passed=2)
        assert (project.rows(), len(server.requests)) == (recorded, 40)


def with_popularity(number):
    row = problem(number)
    for item in row["candidates"]:
        item["popularity"] = 9 if item["title"] == "Liked" else 1
    return row


def test_rankers_meet_every_model_in_gates(project, workers):
    project.dataset("d", map(with_popularity, range(40)))
    project.study(
        """
        test_popular = study.expect(popularity).beats(baseline)
        test_on_one = study.expect(popularity, model="b").beats(baseline)
        test_llm = study.expect(right).beats(random_order)
        test_no_llm = study.expect(right).beats(popularity)
        test_both = study.expect(random_order).loses_to(popularity)
        """,
        before="from pytest_recprompt.rankers import *",
        prompts="[baseline, right, popularity, random_order]",
        models="[model('a'), model('b')]",
    )
    project.record(workers).assert_outcomes(passed=10, failed=1)
    assert project.verdicts()["test_no_llm"] != "pass"
    assert {(row["rank"], row["cost"]) for row in project.rows("popularity")} == {(1, 0)}
    assert not (project.path / "cassettes/s/d/+rankers").exists()
    project.run("-k", "test_ranking and random_order").assert_outcomes(passed=3)
