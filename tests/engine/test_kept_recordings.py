"""No paid reply is lost or bought twice, through rewrites, merges and other processes."""

import os
import subprocess
import sys
import threading

import pytest
from lab import rows
from project import read_lines
from simulated import right

from pytest_recprompt import Reply
from pytest_recprompt.cassettes import cache
from pytest_recprompt.cassettes.cassette import prune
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
    assert prune(lab.cassette(), ()) == 10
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
    read, read_calls = [], cache.read_calls
    monkeypatch.setattr(cache, "read_calls", lambda path: read.append(path) or read_calls(path))
    monkeypatch.setattr(cache, "_FRESH_FOR", 3600)
    lab.record(lab.study(*(rephrase.named(f"p{n}") for n in range(12)), problems=2))
    assert len(read) == 2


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
