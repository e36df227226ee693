"""No paid reply is lost or bought twice, through rewrites, merges and other processes."""

import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from lab import rows
from loopback import completion
from project import problem, read_lines
from simulated import right

from pytest_recprompt import Model, Reply, prompt, ranker
from pytest_recprompt.cassettes import cache
from pytest_recprompt.errors import RecpromptWarning
from pytest_recprompt.files import file_lock
from pytest_recprompt.prompts import baseline, rephrase

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def saying(lab, text, *prompts, **arguments):
    model = lab.model(call=lambda said: Reply(text, 1000, 10))
    return lab.study(*prompts or [baseline], models=[model], **arguments)


def firsts(result):
    return [row.ranking[0] for row in rows(result)]


def test_a_rewrite_of_a_few_users_keeps_the_other_users_calls(lab):
    lab.record(saying(lab, "[1]", rephrase))
    with pytest.warns(RecpromptWarning, match="Kept 38 older calls .* leaves 18 problems out"):
        lab.run(saying(lab, "[2]", rephrase, users=1), record="rewrite")
    assert lab.calls() == 40 + 4
    assert firsts(lab.run(saying(lab, "", rephrase))) == [2, 2] + [1] * 18


def test_a_rewrite_does_not_skip_a_cassette_that_git_has_restored(lab):
    lab.record(saying(lab, "[1]", baseline, right))
    committed = lab.cassette().read_bytes()
    again = saying(lab, "[2]", baseline, right)

    def fails_on_right(said):
        assert "Be right." not in str(said)
        return "[2]"

    lab.error(lab.study(models=[lab.model(call=fails_on_right)]), record="rewrite")
    assert (lab.path / "cassettes/.rewriting").exists()
    assert lab.plan(again, record="rewrite").calls == 20
    lab.cassette().write_bytes(committed)
    assert lab.plan(again, record="rewrite").calls == 40
    assert set(firsts(lab.run(again, record="rewrite"))) == {2}
    assert not (lab.path / "cassettes/.rewriting").exists()


def merged(lab, ours, theirs):
    """Each way round, as git's union merge leaves it."""
    for lines in (ours + theirs, theirs + ours):
        lab.cassette().write_bytes(lines)
        yield


@pytest.mark.parametrize(("old", "new"), [(1, 2), (2, 1)])
def test_after_a_merge_the_rewritten_replies_play(lab, old, new):
    lab.record(saying(lab, f"[{old}]", users=5))
    base = lab.cassette().read_bytes()
    lab.run(saying(lab, f"[{new}]", problems=10), record="rewrite")
    rewritten = lab.cassette().read_bytes()
    lab.cassette().write_bytes(base)
    lab.record(saying(lab, f"[{old}]"))
    for _ in merged(lab, rewritten, lab.cassette().read_bytes()):
        with pytest.warns(RecpromptWarning, match="two different replies for 10 calls"):
            assert firsts(lab.run(saying(lab, ""))) == [new] * 10 + [old] * 10


def test_two_branches_that_bought_one_call_merge_to_one_file_either_way(lab):
    sides, tidied = [], set()
    for text in ("[1]", "[2]"):
        lab.cassette().unlink(missing_ok=True)
        lab.record(saying(lab, text))
        sides.append(lab.cassette().read_bytes())
    for _ in merged(lab, *sides):
        with pytest.warns(RecpromptWarning, match="two different replies for 20 calls"):
            tidied.add((*firsts(lab.record(saying(lab, ""))), lab.cassette().read_bytes()))
    assert (len(tidied), lab.calls(), len(read_lines(lab.cassette()))) == (1, 40, 41)


def union_merge(path, ours, theirs, base=b""):
    """Leave in `path` what git's union merge makes of two recordings."""
    files = path, path.with_name("base"), path.with_name("theirs")
    for file, content in zip(files, (ours, base, theirs), strict=True):
        file.write_bytes(content)
    subprocess.run(["git", "merge-file", "--union", *files], check=True)
    for file in files[1:]:
        file.unlink()


def counting():
    """Return a simulated model's function that never says the same thing twice."""
    numbers = itertools.count()
    return lambda messages: f"Reply {(number := next(numbers))}: [{number % 10 + 1}]"


@prompt
def deliberates(chat):
    advice = [chat.ask_once(f"Give advice {number}.") for number in range(3)]
    opinions = chat.map(lambda fork, _: fork.ask("Think."), range(4))
    chat.closing += f" {advice} {opinions}"


@pytest.mark.filterwarnings("ignore:.*two different replies")
@pytest.mark.parametrize("sizes", [(6, 6), (3, 8), (8, 3)])
def test_after_a_merge_every_problem_has_a_whole_conversation(lab, sizes):
    models, path, sides, ranked = [lab.model(call=counting())], lab.cassette("deliberates"), [], []
    for size in sizes:
        path.unlink(missing_ok=True)
        ranked += rows(lab.record(lab.study(deliberates, problems=size, models=models)))
        sides.append(path.read_bytes())
    study, results = lab.study(deliberates, problems=max(sizes), models=models), []
    lab.calls()
    for ours, theirs in sides, sides[::-1]:
        union_merge(path, ours, theirs)
        assert lab.plan(study).calls == 0
        results += [rows(run(study)) for run in (lab.run, lab.record, lab.run)]
    assert lab.calls() == 0
    assert all(result == results[0] for result in results)
    assert [row in ranked for row in results[0]] == [True] * max(sizes)


@pytest.mark.filterwarnings("ignore:.*two different replies")
def test_after_a_merge_a_ranker_has_whole_conversations(lab, server):
    say, sides = counting(), []
    server.respond = lambda request: completion(say(request))

    @ranker
    def mine(problem):
        opinions = [requests.post(server.url, json=[problem.user, n]).text for n in range(4)]
        return [f"c{len(requests.post(server.url, json=opinions).text) % 10}"]

    study, path = lab.study(mine, problems=4, models=[]), lab.cassette("mine", "+rankers")
    for _ in range(2):
        path.unlink(missing_ok=True)
        lab.record(study)
        sides.append(path.read_bytes())
    union_merge(path, *sides)
    assert rows(lab.run(study)) == rows(lab.record(study))
    assert len(server.requests) == 2 * 4 * 5


def test_pruning_a_merge_keeps_the_conversations_that_play(project, workers):
    conduct = """
    import uuid

    @prompt
    def mine(chat):
        chat.closing += str(chat.map(lambda fork, _: fork.ask("Think."), range(4)))
    """
    models = "[model(call=lambda messages: f'{uuid.uuid4()}: [1]')]"
    project.study(before=conduct, prompts="[mine]", models=models, users=2)
    path, sides = project.cassette("mine"), []
    for _ in range(2):
        path.unlink(missing_ok=True)
        project.record()
        sides.append(path.read_bytes())
    union_merge(path, *sides)
    project.run("--recprompt-prune", workers).stdout.fnmatch_lines(["Pruned 20 unused calls."])
    before = project.rows()
    project.run().assert_outcomes(passed=1)
    assert (project.rows(), len(read_lines(path))) == (before, 1 + 20)


def test_two_runs_at_once_buy_a_shared_call_once(lab):
    say, both_began = counting(), threading.Barrier(2, timeout=30)

    def record(name):
        def call(messages):
            time.sleep(0.02)
            return say(messages)

        study = lab.study(rephrase, name=name, models=[lab.model(call=call)])
        both_began.wait()
        return rows(lab.record(study))

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(record, ["first", "second"])
    assert (lab.calls(), first) == (40, second)
    assert not list(lab.path.rglob("*.lock"))


def test_a_run_copies_what_another_bought_after_it_began(lab):
    def call(messages):
        if not other_runs:
            other_runs.append(lab.study(baseline, name="other", problems=[*map(problem, (1, 2))]))
            lab.record(other_runs[0])
        return "[1]"

    other_runs = []
    lab.record(lab.study(baseline, problems=3, models=[lab.model(call=call, concurrency=1)]))
    assert lab.calls() == 3


@pytest.mark.parametrize("mode", ["new_episodes", "none"])
@pytest.mark.parametrize("client", ["litellm", "function"])
def test_a_ranker_does_not_capture_another_threads_model_calls(lab, server, client, mode):
    def call(messages):
        with ThreadPoolExecutor() as pool:
            response = pool.submit(requests.post, server.url, json=messages).result()
        return response.json()["choices"][0]["message"]["content"]

    served = {"id": "openai/sim", "api_base": server.url, "api_key": "unused"}
    model = Model("sim", **served if client == "litellm" else {"call": call})
    has_begun, is_recorded = threading.Event(), threading.Event()

    @ranker
    def waits(problem):
        has_begun.set()
        assert is_recorded.wait(120)
        return ["c0"]

    with ThreadPoolExecutor() as pool:
        ranking = pool.submit(lab.run, lab.study(waits, name="r", problems=1), record=mode)
        try:
            assert has_begun.wait(30)
            result = lab.record(lab.study(baseline, problems=3, models=[model]))
        finally:
            is_recorded.set()
        assert [row.cost for row in rows(ranking.result())] == [0]
    assert (firsts(result), len(server.requests)) == ([2] * 3, 3)
    assert list(lab.path.glob("cassettes/**/*.jsonl")) == [lab.cassette()]


def test_an_lfs_pointer_is_named_and_left_alone(lab):
    lab.cassette().parent.mkdir(parents=True)
    lab.cassette().write_text(LFS_POINTER)
    for mode in ("none", "new_episodes", "rewrite"):
        assert "is a git-LFS pointer" in lab.error(lab.study(baseline), record=mode)
    assert (lab.cassette().read_text(), lab.calls()) == (LFS_POINTER, 0)


@pytest.mark.parametrize("content", [LFS_POINTER, '{"key": 5}\n'])
def test_another_studys_unreadable_cassette_does_not_stop_a_recording(lab, content):
    (other := lab.cassette(study="other")).parent.mkdir(parents=True)
    other.write_text(content)
    assert len(rows(lab.record(lab.study(baseline)))) == 20


def test_a_models_cassettes_are_read_once_however_many_cells_it_has(lab, monkeypatch):
    lab.record(lab.study(name="earlier"))
    read, parse = [], cache.parse_calls
    monkeypatch.setattr(cache, "parse_calls", lambda *given: read.append(given) or parse(*given))
    lab.record(lab.study(*(rephrase.named(f"p{n}") for n in range(12)), problems=2))
    assert sum("earlier" in path.parts for _, path in read) == 2


def test_a_growing_cassette_is_not_read_again_for_each_call(lab, monkeypatch):
    read, parse = [], cache.parse_calls
    monkeypatch.setattr(cache, "parse_calls", lambda *given: read.append(given) or parse(*given))
    lab.record(lab.study(baseline, problems=50, models=[lab.model(concurrency=1)]))
    assert 0 < sum(len(content) for content, _ in read) < 2 * lab.cassette().stat().st_size


def test_a_lock_holds_whatever_the_temporary_folder_and_leaves_no_file(tmp_path):
    (folder := tmp_path / "cassettes").mkdir()
    script = f"""
from pathlib import Path
from pytest_recprompt.files import file_lock
with file_lock(Path({str(folder / "c.jsonl")!r})):
    print(flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    has_it = threading.Event()

    def take():
        with file_lock(folder / "c.jsonl"):
            has_it.set()

    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as other:
        other.stdout.readline()
        (thread := threading.Thread(target=take)).start()
        assert not has_it.wait(0.5)
        other.communicate(b"\n")
    thread.join()
    assert (has_it.is_set(), list(folder.iterdir())) == (True, [])
