"""The inverse reading is warned of only where the paper's example invites it. Simulated models."""

import json

from lab import Lab
from project import problem

from pytest_recprompt import parse_numbers, prompt
from pytest_recprompt.prompts import baseline


def test_only_a_prompt_that_shows_the_example_is_warned_of(tmp_path):
    # Read as places, this puts candidate 3 first. Read as a list, it puts it last.
    places = "[2,4,1,5,6,7,8,9,10,3]"

    @prompt
    def own_words(chat):
        chat.opening = f"Some items: {chat.problem.candidates}"  # the usual one has the example
        return parse_numbers(chat.ask("Rank them."), chat.problem)

    @prompt
    def skips_newcomers(chat):
        if not chat.problem.history:
            return [item["id"] for item in chat.problem.candidates][::-1]
        return None

    lab, problems = Lab(tmp_path), [problem(n) for n in range(30)]
    problems = [one | {"positive": one["candidates"][2]["id"]} for one in problems]
    problems[0]["history"] = []
    model = lab.model(call=lambda messages: places)
    prompts = baseline, own_words, skips_newcomers
    result = lab.record(lab.study(*prompts, problems=problems, models=[model]))
    assert [cell.ndcg for cell in result.cells] == [0, 0, 0]
    result.report(tmp_path / "report")
    warnings = json.loads((tmp_path / "report/report.json").read_bytes())["warnings"]
    [warning] = [one for one in warnings if one["kind"] == "inverse"]
    assert [case["prompt"] for case in warning["cases"]] == ["baseline", "skips_newcomers"]
