"""Racing in batches, through the real clients against simulated providers."""

import pytest
from batch_fixtures import api, both_protocols, ctrl_c_while_waiting, left_files  # noqa: F401
from batch_server import text_of
from project import matches
from racers import answer, p10, p80, p81

from pytest_recprompt import RecpromptError, RecpromptWarning

# ruff: noqa: F811


def study_on(lab, api, *more):
    api.answer = lambda body: answer([{"content": text_of(body)}]).text
    return lab.study(p10, p80, p81, problems=70, baseline=p10, models=[api.model(), *more])


@both_protocols
def test_each_round_is_one_batch_at_half_price_however_often_it_is_stopped(lab, api, capsys):
    study = study_on(lab, api)
    for sizes in [3 * 50], [3 * 50, 2 * 20]:
        while api.sizes != sizes:
            with ctrl_c_while_waiting(), pytest.raises(KeyboardInterrupt):
                study.race(root=lab.path, batch=True)
    result = study.race(root=lab.path, batch=True)
    assert (api.sizes, api.requests, left_files(lab)) == ([150, 40], [], [])
    assert [cell.users for cell in result.cells] == [50, 70, 70]
    matches(capsys.readouterr().err, "Spent in this run: 0.02[01]? USD on 40 calls.")
    assert str(study.race(root=lab.path)) == str(result)


def test_a_budget_holds(lab, api):
    with pytest.warns(RecpromptWarning, match=r"To go on: study.race\(batch=True, budget=0.085\)"):
        result = study_on(lab, api).race(root=lab.path, batch=True, budget=0.085)
    assert 150 <= len(api.billed) <= 0.085 / 0.00051
    assert [cell.users for cell in result.cells] == [50] * 3


def test_a_model_with_no_batches_is_bought_in_the_ordinary_way_only_on_request(lab, api):
    study = study_on(lab, api, lab.model("local", answer))
    with pytest.raises(RecpromptError, match=r"'p10-local-d'.*cannot be bought in a batch.*record"):
        study.race(root=lab.path, batch=True)
    assert lab.calls() == 0
    study.race(root=lab.path, batch=True, record="new_episodes")
    assert (api.sizes, api.requests, lab.calls()) == ([150, 40], [], 190)
