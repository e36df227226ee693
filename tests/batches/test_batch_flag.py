"""--recprompt-batch, through real pytest runs."""

import pytest
from batch_fixtures import api, ctrl_c_while_waiting  # noqa: F401
from batch_server import KEY
from loopback import failure

# ruff: noqa: F811


def write_study(project, api, others=""):
    hosted = f"Model('hosted', id='gpt-4.1-mini', api_base='{api.url}/v1', api_key='{KEY}')"
    project.dataset("d", 3)
    project.study("def test_other(): assert False", models=f"[{hosted}, {others}]")


def test_it_records_the_selection_and_runs_no_test(project, api, workers):
    write_study(project, api, "model()")
    project.run("--recprompt-batch", "--collect-only")
    project.run("--recprompt-batch", "--recprompt-plan")
    assert api.headers == []
    with ctrl_c_while_waiting():
        stopped = project.run("--recprompt-batch", "-k", "baseline", no_reraise_ctrlc=True)
    assert (stopped.ret, api.sizes) == (pytest.ExitCode.INTERRUPTED, [3])
    refused = project.record(workers, "-k", "baseline and hosted")
    refused.stdout.fnmatch_lines(["*A pending batch holds*delete cassettes?.batches?pending*"])

    result = project.run("--recprompt-batch", workers)
    assert (result.ret, project.outcomes(), api.sizes, project.calls()) == (0, {}, [3, 3], 0)
    result.stderr.fnmatch_lines(["*left for an ordinary recording, as the model is a function*"])
    result.stdout.fnmatch_lines(
        [
            "Recorded in full: 2 of 4 cells.",
            "To record the 2 cells left*--recprompt-record=new_episodes.",
            "Spent in this run: 0.00125 USD on 6 calls.",
        ]
    )
    project.record(workers, "-k", "ranking").assert_outcomes(passed=4)
    assert (api.requests, project.calls()) == ([], 6)


def test_a_failed_cell_fails_the_run(project, api):
    write_study(project, api)
    api.answer = lambda body: failure(400, "Bad \x1b[2J field.")
    result = project.run("--recprompt-batch")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["error: *Bad*field.*", "Recorded in full: 0 of 2 cells."])
    assert "\x1b" not in result.stdout.str()


@pytest.mark.parametrize("flag", ["record=rewrite", "accept", "prune"])
def test_flags_that_it_cannot_honour_are_refused(project, flag):
    result = project.run("--recprompt-batch", f"--recprompt-{flag}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: --recprompt-batch*"])
