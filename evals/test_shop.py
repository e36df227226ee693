"""A prompt of our own against the paper's Baseline, on a made-up shop."""

from smollm2 import large

from pytest_recprompt import ACCEPTED, Study, parse_titles, prompt
from pytest_recprompt.prompts import baseline


@prompt(parse=parse_titles)
def by_name(chat):
    bought = ", ".join(item["title"] for item in chat.problem.history)
    on_offer = ", ".join(item["title"] for item in chat.problem.candidates)
    chat.system = "You are a shop assistant."
    chat.opening = f"A customer bought: {bought}."
    chat.ask("What is their main interest? Answer in one word.")
    chat.closing = f"Which one of these suits that interest best: {on_offer}? Give its name only."


study = Study("shop", prompts=[baseline, by_name], models=[large], datasets=["datasets/shop.jsonl"])


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 100


test_by_name_beats_baseline = study.expect(by_name).beats(baseline)
test_by_name_is_no_worse = study.expect(by_name).no_worse_than(ACCEPTED, margin=0.1)
test_by_name_costs_no_more = study.expect(by_name).costs_no_more_than(ACCEPTED, margin=0.2)
test_by_name_fails_no_more = study.expect(by_name).fails_no_more_than(ACCEPTED, margin=0.02)
