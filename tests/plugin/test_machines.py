"""One study over several machines: shards, and xdist's remote workers."""

import shutil
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from pytest_recprompt.cli.main import main

GATES = """
test_wins = study.expect(right).beats(baseline)
test_holds = study.expect(right).no_worse_than(ACCEPTED, 0.05)
"""


def merge(*folders):
    return CliRunner().invoke(main, ["report", *folders, "-o", "merged"])


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def grid(project):
    project.study(GATES, prompts="[baseline, right, wrong]", models="[model('a'), model('b')]")
    project.record("--recprompt-accept")
    project.run().assert_outcomes(passed=8)
    project.calls()
    return project


def shards(project, count, *arguments, distributed=()):
    passed = []
    for number in range(1, count + 1):
        flags = f"--recprompt-shard={number}/{count}", f"--recprompt-out=shard{number}"
        result = project.run(*flags, *arguments, "-n2" if number in distributed else "-n0")
        assert result.ret == 0
        passed.append(result.parseoutcomes().get("passed", 0))
    return passed


@pytest.mark.parametrize("distributed", [[], [1, 4]], ids=["serial", "xdist"])
def test_shards_are_even_and_merge_into_a_single_run(grid, distributed):
    assert shards(grid, 4, distributed=distributed) == [2, 1, 2, 1]
    assert merge("shard3", "shard1", "shard4", "shard2").exit_code == 0
    assert files(grid.path / "merged") == files(grid.path / "reports/s")


@pytest.mark.parametrize("distributed", [[], [3]], ids=["serial", "xdist"])
def test_there_may_be_more_shards_than_cells(grid, distributed):
    assert shards(grid, 3, "-k", "right-a", distributed=distributed) == [1, 1, 0]
    assert merge("shard1", "shard2", "shard3").exit_code == 0
    result = merge("shard1", "shard2")
    assert (result.exit_code, result.output.splitlines()[-1]) == (1, "MISSING shard 3/3 of s")


def test_a_gate_fails_in_the_merge_and_not_in_a_shard(project):
    project.study("test_wins = study.expect(wrong).beats(baseline)", prompts="[baseline, wrong]")
    assert shards(project, 2, "--recprompt-record=new_episodes") == [1, 1]
    assert "No gate is judged until" in (project.path / "shard1/s/summary.md").read_text()
    result = merge("shard1", "shard2")
    assert (result.exit_code, "FAILED test_s.py::test_wins" in result.output) == (1, True)


def test_shards_of_different_runs_do_not_merge(grid):
    grid.run("--recprompt-shard=1/2", "--recprompt-out=one")
    grid.run("--recprompt-shard=2/2", "--recprompt-out=two", "-k", "wins or holds")
    result = merge("one", "two")
    assert (result.exit_code, "a shard of another run" in result.output) == (2, True)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "1/0", "a/b"])
def test_a_shard_is_i_of_n(project, shard):
    project.run(f"--recprompt-shard={shard}").stderr.fnmatch_lines(["*give I/N*"])


def test_a_shard_cannot_accept(project):
    result = project.run("--recprompt-shard=1/2", "--recprompt-accept")
    result.stderr.fnmatch_lines(["*cannot be sharded*"])


@pytest.fixture
def socket_workers(grid):
    """Each has a checkout of its own, as another machine would."""
    servers, flags = [], []
    for name in ("one", "two"):
        checkout = grid.path.with_name(f"{grid.path.name}-{name}")
        shutil.copytree(grid.path, checkout)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
        servers.append(subprocess.Popen(command, cwd=checkout, stdout=subprocess.PIPE))
        next(line for line in servers[-1].stdout if b"Entering Accept loop" in line)
        flags += ["--tx", f"socket={address}//chdir={checkout}"]
    yield ["--dist=load", *flags]
    for server in servers:
        server.kill()
        server.communicate()


def test_remote_workers_replay_from_their_own_checkouts(grid, socket_workers):
    whole = files(grid.path / "reports/s")
    for cassette in grid.path.glob("cassettes/s/d/*/*.jsonl"):
        cassette.unlink()
    grid.run(*socket_workers, "--recprompt-out=remote").assert_outcomes(passed=8)
    assert files(grid.path / "remote/s") == whole


def test_one_budget_covers_remote_workers_and_cassettes_stay_with_them(grid, socket_workers):
    before = files(grid.path / "cassettes/s")
    # Ten and a half calls: the last to start may be one whose estimate is a little over its cost.
    grid.run(*socket_workers, "--recprompt-record=rewrite", f"--recprompt-budget={10.5 * 0.00102}")
    logs = grid.path.parent.glob(f"{grid.path.name}-*/calls.log")
    assert sum(len(log.read_text().splitlines()) for log in logs) == 10
    assert files(grid.path / "cassettes/s") == before
