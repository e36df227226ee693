"""The flags for the plan, the budget, rewriting and pruning, through real pytest runs."""

import re

import pytest
from forking import run_pytest
from project import read_lines

CALL = 0.00102  # what the simulated model's 1,000 and 10 tokens cost
REWRITE = "--recprompt-record=rewrite"


def planned(result):
    """The plan's table, as calls, reused calls and cost for each model."""
    rows = re.findall(
        r"^(\S+) +([\d,]+) +([\d,]+) +[\d,]+ +[\d,]+ +(\S+) ", result.stdout.str(), re.M
    )
    return {name: (int(calls), int(reused), cost) for name, calls, reused, cost in rows}


def test_the_plan_counts_what_recording_then_buys_and_touches_nothing(project, workers):
    project.study(
        "def test_other(): assert False",
        prompts="[baseline, rephrase, rephrase >> react, summarize_item, self_consistency(echo)]",
        models="[model('a', call=call), model('b', call=call, price=None)]",
        before="""
        import hashlib
        def call(messages):
            answer(messages)
            return Reply(hashlib.md5(str(messages).encode()).hexdigest() + ": [1]", 1000, 10)
        """,
    )
    result = project.run("--recprompt-plan", workers)
    assert (result.ret, project.calls()) == (0, 0)
    assert not [*project.path.glob("cassettes"), *project.path.glob("reports")]
    plan = planned(result)
    assert (plan["b"][2], plan["total"][2], float(plan["a"][2]) > 0) == ("unknown", "unknown", True)
    project.record("-k", "ranking", workers).assert_outcomes(passed=10)
    assert plan["total"][0] == project.calls() == 2 * plan["a"][0]
    assert plan["a"][1] == 20
    project.run("--recprompt-plan").stdout.fnmatch_lines(["Nothing to record in 10 cells."])


def test_the_plan_needs_no_key_and_prices_a_listed_model(project):
    project.study(models="['gpt-4.1-mini']")
    result = run_pytest("--recprompt-plan", "--recprompt-budget=0.001")
    [(inputs, outputs)] = re.findall(r"^total +40 +0 +(\S+) +(\S+)", result.stdout.str(), re.M)
    cost = (int(inputs.replace(",", "")) * 0.4 + int(outputs.replace(",", "")) * 1.6) / 1e6
    assert float(planned(result)["total"][2]) == pytest.approx(cost, rel=0.01)
    result.stdout.fnmatch_lines(["That is over the budget of 0.001 USD."])


def test_the_plan_follows_the_selection_the_marks_and_the_mode(project):
    skipped = "@study.parametrize\n@pytest.mark.skip\ndef test_never(cell): cell.run()"
    project.study(skipped, prompts="[baseline, right, wrong]")
    assert planned(project.run("--recprompt-plan", "-k", "right"))["sim"][0] == 40
    skipped = project.run("--recprompt-plan", "-k", "never and wrong")
    skipped.stdout.fnmatch_lines(["Calls are missing in 1 of 1 cell:", "  s: baseline-sim-d, *"])
    project.record()
    assert planned(project.run("--recprompt-plan", REWRITE, "-k", "right"))["sim"][0] == 20


def test_the_plan_says_what_it_cannot_count(project):
    before = "@prompt\ndef mine(chat):\n    int(chat.ask('A number?'))"
    project.study(before=before, prompts="[mine]", datasets="['d.jsonl', 'gone.jsonl']")
    result = project.run("--recprompt-plan")
    result.stdout.fnmatch_lines(["error: s: mine-sim-gone is left out*", "For 20 problems, *"])
    assert result.ret == 1


def test_a_budget_stops_cleanly_and_the_same_command_goes_on(project, workers):
    project.study(
        "test_gate = study.expect(right).beats(baseline)", models="[model('a'), model('b')]"
    )
    bought = []
    while (result := project.record("--recprompt-budget=0.03", workers)).ret:
        bought.append(project.calls())
        result.stdout.fnmatch_lines(
            [
                "Not recorded: the budget does not cover the next call.",
                "  pytest * --recprompt-record=new_episodes --recprompt-budget=0.03",
                "Spent in this run: 0.0296 USD on 29 calls.",
                "The budget of 0.03 USD stopped the recording, about * calls short.*",
                "To go on, run the same command again: a budget covers one run.",
            ]
        )
        assert project.verdicts() == {"test_gate": "fail"}
    assert [*bought, project.calls()] == [29, 29, 22]
    assert sum(cell["cost"] for cell in project.report()["cells"]) == pytest.approx(80 * CALL)
    project.record("--recprompt-budget=0").stdout.fnmatch_lines(["This run spent nothing."])


def test_a_budget_with_an_unknown_price_is_refused_before_any_call(project, workers):
    project.study(models="[model('known'), model('dear', price=None)]")
    result = project.record("--recprompt-budget=5", workers)
    assert (result.ret, project.calls()) == (pytest.ExitCode.USAGE_ERROR, 0)
    assert result.stderr.str().count("cannot hold for 'dear'") == 1
    project.record("--recprompt-budget=5", "-k", "known", workers).assert_outcomes(passed=2)


@pytest.mark.parametrize("amount", ["-1", "nan", "inf", "1,5", ""])
def test_a_budget_must_be_an_amount(project, amount):
    project.run(f"--recprompt-budget={amount}").stderr.fnmatch_lines(["*give an amount in USD*"])


def test_workers_share_calls_and_a_rewrite_reuses_none(project):
    project.study(prompts="[rephrase, rephrase.named('twin')]")
    project.record("-n2").stdout.fnmatch_lines(["Reused for free: 40 calls of other cells."])
    assert project.calls() == 40
    project.run(REWRITE, "-n2").assert_outcomes(passed=2)
    assert project.calls() == 80
    assert not (project.path / "cassettes/.rewriting").exists()


def test_a_stopped_rewrite_goes_on_without_buying_its_finished_cells_again(project):
    project.study()
    project.record()
    project.calls()
    project.run(REWRITE, "--recprompt-budget=0.03").assert_outcomes(passed=1, failed=1)
    assert planned(project.run(REWRITE, "--recprompt-plan"))["sim"][0] == 11
    project.run(REWRITE, "-n2").stdout.fnmatch_lines(["Kept 1 cell that an unfinished rewrite*"])
    assert project.calls() == 40
    files = {path.name for path in project.path.glob("cassettes/**/*.*")}
    assert files == {"baseline.jsonl", "right.jsonl"}


def test_prune_drops_only_what_no_user_of_the_dataset_reaches(project, workers):
    def study(text, **arguments):
        mine = f"@prompt\ndef mine(chat):\n    chat.closing += {text!r}"
        project.study(before=mine, **{"prompts": "[mine]", **arguments})

    def stored():
        return len(read_lines(project.cassette("mine"))) - 1

    study("old", prompts="[mine, wrong]")
    project.record()
    study("new")
    project.run("--recprompt-prune").assert_outcomes(failed=1)
    assert stored() == 20
    project.record()
    assert stored() == 40
    study("new", users=2)
    project.run("--recprompt-prune", workers).stdout.fnmatch_lines(
        ["Pruned 20 unused calls.", "These belong to no cell*", "  cassettes/s/d/sim/wrong.jsonl"]
    )
    assert (stored(), project.cassette("wrong").exists()) == (20, True)
    study("new")
    project.run().assert_outcomes(passed=1)


def test_progress_shows_calls_spend_and_time_left(project, workers):
    project.study(
        before="""
        import time
        def call(messages):
            time.sleep(0.05)
            return answer(messages)
        """,
        models="[model(call=call, concurrency=1)]",
        prompts="[baseline]",
    )
    result = run_pytest("--recprompt-record=new_episodes", workers)
    result.stderr.re_match_lines([r"recprompt: spent \S+ USD on \d+ calls?; about \d+ to go, 0:"])


def test_a_plan_for_batches_holds_their_price_against_the_budget(project):
    project.study(prompts="[baseline]", models="[Model('gpt-4.1', price=(1000, 0))]")
    total = next(line for line in project.run("--recprompt-plan").outlines if line[:5] == "total")
    budget = f"--recprompt-budget={1.5 * float(total.split()[-1])}"
    project.run("--recprompt-plan", budget).stdout.fnmatch_lines(["That is over the budget*"])
    result = project.run("--recprompt-plan", "--recprompt-batch", budget)
    result.stdout.fnmatch_lines(["In batches, that is within the budget*"])


def test_a_model_with_no_logprobs_is_not_to_be_asked_again(project):
    before = """
    @prompt
    def picks(chat):
        chat.choose("Good?", ["Yes", "No"])
    """
    project.study(before=before, prompts="[picks]", models="[model(concurrency=1)]")
    result = project.record()
    result.stdout.fnmatch_lines(["*gives no logprobs*"])
    result.stdout.no_fnmatch_line("*To go on*")
