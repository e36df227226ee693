"""A search for a better prompt in batches, through the real client against a simulated provider."""

import pytest
from batch_fixtures import api, ctrl_c_while_waiting, left_files  # noqa: F401
from batch_server import text_of
from rewriting import rank, searchable, skills

# ruff: noqa: F811


def test_the_writer_and_each_round_go_in_a_batch_and_nothing_is_ordered_twice(lab, api):
    def answer(body):
        text = text_of(body)
        return (skills(10, 90) if "rewrite number" in text else rank)([{"content": text}]).text

    api.answer = answer
    study, prod = searchable(lab, models=[api.model()])
    options = {"writer": api.model().name, "generations": 1, "root": lab.path}
    with ctrl_c_while_waiting(), pytest.raises(KeyboardInterrupt):
        study.improve(prod, batch=True, budget=5, **options)
    found = study.improve(prod, batch=True, budget=5, **options)
    # The original and two different rewrites meet 24 users, and 36 are held out.
    assert api.sizes == [24, 8, 2 * 24, 2 * 36]
    assert (found.verdict, api.requests, left_files(lab)) == ("pass", [], [])
    assert str(study.improve(prod, **options)) == str(found)
