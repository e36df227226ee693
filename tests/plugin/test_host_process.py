"""The plugin leaves its host alone: the environment, the imports, the terminal and Ctrl-C."""

import os
import re
import signal
import subprocess
import sys

import pytest
from project import problem

from pytest_recprompt.text import printable, shell_command

KEY_AT_IMPORT = "print('key at import:', bool(os.environ.get('OPENAI_API_KEY')))"


def test_a_file_that_only_mentions_a_ranker_gets_no_key_and_no_globals(project):
    before = f"from pytest_recprompt.rankers import as_given  # a ranker\n{KEY_AT_IMPORT}"
    gates = """
    test_gate = study.expect(as_given).costs_no_more_than(random_order)
    assert not [name for name in globals() if "recprompt" in name]
    """
    before += "\nfrom pytest_recprompt.rankers import random_order"
    project.study(gates, before=before, prompts="[as_given, random_order]", models="[]")
    finders = [finder for finder in sys.meta_path if "recprompt" in repr(finder)]
    result = project.run("-s")
    result.stdout.fnmatch_lines(["key at import: False"])
    result.assert_outcomes(passed=3)
    assert [finder for finder in sys.meta_path if "recprompt" in repr(finder)] == finders


def test_a_recorded_ranker_from_another_module_is_imported_with_a_key(project):
    module = "import os\nfrom pytest_recprompt import ranker\n@ranker\ndef mine(p): return ['c1']"
    project.pytester.makepyfile(production=f"{module}\n{KEY_AT_IMPORT}")
    project.study(before="from production import mine", prompts="[mine]", models="[]")
    project.cassette("mine", "+rankers").parent.mkdir(parents=True)
    project.cassette("mine", "+rankers").write_text('{"format":1}\n')
    project.run("-s").stdout.fnmatch_lines(["key at import: True"])
    assert "OPENAI_API_KEY" not in os.environ


def test_a_test_may_run_a_study_and_judge_it_by_itself(project):
    project.study("""
        def test_own():
            result = study.run(record="new_episodes")
            assert result.judge(study.expect(right).beats(baseline)).verdict == "pass"
    """)
    project.record().assert_outcomes(passed=3)


def test_a_ranker_or_a_prompt_may_skip_its_test(project):
    before = """
    @ranker
    def heavy(problem):
        pytest.importorskip("not_installed")
    @prompt
    def picky(chat):
        pytest.importorskip("not_installed")
    """
    project.study(before=before, prompts="[right, picky, heavy]", baseline="heavy")
    project.record().assert_outcomes(passed=1, skipped=2)
    result = project.run("--recprompt-plan")
    result.stdout.fnmatch_lines(["s: heavy-d is left out, as it skips its test*"])
    assert result.ret == 0


def test_under_pytest_too_a_ranker_runs_once_for_each_problem(project):
    before = "@ranker\ndef mine(problem):\n    answer([])\n    return ['c1']"
    models = "[model(call=lambda said: '[3]')]"
    project.study(before=before, prompts="[right, mine]", models=models, baseline="mine")
    project.record().assert_outcomes(passed=2)
    assert project.calls() == 20


def test_no_text_can_command_a_ci_runner(project):
    evil = "x ::error::one\n::stop-commands::two ##[error]three"
    rows = [problem(number) | {"user": f"::error::{number}"} for number in range(2)]
    for item in rows[0]["candidates"]:
        item["title"] = evil
    project.dataset("d", rows)
    project.study(
        "test_gate = study.expect(named).beats(baseline)",
        before=f"named = rephrase.named({evil!r})",
        prompts="[baseline, named]",
        models=f"[model('::error::m', call=lambda said: {evil!r})]",
    )
    outputs = [project.run("--recprompt-plan"), project.run("-v")]
    outputs.append(project.record("--recprompt-show=::error::0", "-v"))
    said = "\n".join(line for one in outputs for line in one.outlines + one.errlines)
    assert "stop-commands" in said
    assert not re.findall(r"^\s*::.*|.*##\[.*", said, re.M)


def test_a_node_id_is_printed_as_it_is():
    assert printable("test_s.py::TestA::test_b[x]") == "test_s.py::TestA::test_b[x]"


def test_commands_are_quoted_for_windows(monkeypatch):
    words = ["pytest", r"evals\test_s.py::test[it's a&b]", "--recprompt-record=new_episodes"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "name", "nt")
        command = shell_command(words)
    assert command == f'pytest "{words[1]}" --recprompt-record=new_episodes'


@pytest.mark.parametrize(
    ("workers", "controller_misses_one"), [("-n0", False), ("-n2", False), ("-n2", True)]
)
def test_two_presses_of_ctrl_c_end_a_run_whose_server_hangs(
    project, workers, controller_misses_one, ctrl_c
):
    before = """
    import os, time
    def call(messages):
        open(f"{os.getpid()}.hanging", "w").close()
        time.sleep(600)
    """
    project.study(before=before, prompts="[baseline]", models="[model(call=call)]")
    command = [sys.executable, "-m", "pytest", "--recprompt-record=new_episodes", workers]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # In a session of its own, so that the signal to its group reaches nothing else.
    with subprocess.Popen(command, start_new_session=True, **output) as run:
        try:
            while not (hanging := next(project.path.glob("*.hanging"), None)):
                with pytest.raises(subprocess.TimeoutExpired):
                    run.wait(0.1)
            if controller_misses_one:  # as when both arrive before it wakes
                os.kill(int(hanging.stem), signal.SIGINT)
            else:
                os.killpg(run.pid, signal.SIGINT)
            assert any("Ctrl-C again gives them up" in line for line in run.stdout)
            os.killpg(run.pid, signal.SIGINT)
            rest = run.communicate(timeout=120)[0]
        finally:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
    assert (run.returncode, "Traceback" in rest) == (pytest.ExitCode.INTERRUPTED, False)
    assert "Spent in this run" in rest
