"""Recording in batches, through the real clients against simulated providers."""

import json
import math

import pytest
from batch_fixtures import api, both_protocols, every_provider, leave_pending, left_files  # noqa: F401
from batch_server import UNFINISHED, reply_of_length, text_of
from lab import Lab, rows, spent
from loopback import anthropic_message, completion, failure
from msgspec.structs import replace
from project import matches, read_lines
from simulated import right

from pytest_recprompt import Model, prompt, ranker
from pytest_recprompt.prompts import baseline, pointwise, rephrase

# ruff: noqa: F811


def study_on(lab, api, *prompts, problems=4, **options):
    return lab.study(*prompts, problems=problems, models=[api.model(**options)])


def answer_users(api, **replies):
    """Give these users, such as u1, another reply."""
    usual = api.answer
    api.answer = lambda body: (
        next((one for user, one in replies.items() if f"'Seen {user[1:]}'" in text_of(body)), None)
        or usual(body)
    )


def without_latency(path):
    return [line | {"latency": None} for line in read_lines(path)]


@every_provider
def test_batches_send_and_store_what_an_ordinary_recording_does(lab, api, tmp_path, capsys):
    schema = {"name": "r", "schema": {"type": "object", "properties": {}}}
    settings = {"response_format": {"type": "json_schema", "json_schema": schema}}
    if api.provider != "anthropic":
        settings["extra_body"] = {"top_k": 3}
    study = study_on(lab, api, baseline, right, rephrase, price=None, **settings)
    batched = lab.run(study, batch=True)
    assert (api.sizes, api.requests, api.uploads, left_files(lab)) == ([12, 4], [], [], [])
    sent, ordinary = list(api.billed), Lab(tmp_path / "ordinary")
    recorded = ordinary.record(study)
    assert sorted(map(sorted_json, sent)) == sorted(map(sorted_json, api.requests))
    assert rows(batched) == [replace(row, latency=None) for row in rows(recorded)]
    for name in "baseline", "rephrase":
        assert without_latency(lab.cassette(name)) == without_latency(ordinary.cassette(name))
    betas = {
        headers["anthropic-beta"] for step, headers in api.headers if step in ("create", "call")
    }
    assert len(betas) == 1
    lab.run(study, batch=True)
    assert api.sizes == [12, 4]


def sorted_json(body):
    return json.dumps(body, sort_keys=True)


@both_protocols
def test_only_the_money_spent_shows_the_discount(lab, api, capsys):
    study = study_on(lab, api, baseline, price=(10, 20))
    result = lab.run(study, batch=True)
    assert [row.cost for row in rows(result)] == [0.0102] * 4
    matches(capsys.readouterr().err, "Spent in this run: 0.0204 USD on 4 calls.", "*half price*")


def test_what_is_pending_shows_in_the_bill_and_the_plan(lab, api, capsys):
    leave_pending(lab, study := study_on(lab, api, rephrase))
    matches(said := capsys.readouterr().err, "Ordered and not collected: 1 batch, for about * USD.")
    assert "spent nothing" not in said
    matches(lab.plan(study), "Pending batches hold 4 of the calls.*")


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
def test_a_batch_has_no_cache_marks(lab, api):
    @prompt
    def long(chat):
        chat.opening += " Much more." * 2000
        chat.ask("Think.")

    lab.run(study := study_on(lab, api, long, problems=1), batch=True)
    lab.record(study, record="rewrite")
    assert ["cache_control" in json.dumps(body) for body in api.billed] == [False] * 2 + [True] * 2


def test_a_batched_call_has_no_latency_and_passes_no_gate_on_it(lab, api):
    @prompt
    def branches(chat):
        chat.map(lambda fork, text: fork.ask(text), ["One?", "Two?", "Three?"])

    study = study_on(lab, api, baseline, branches)
    result = lab.run(study, batch=True)
    assert api.sizes == [12 + 4]  # the Baseline's request is this prompt's last
    assert {row.latency for row in rows(result)} == {None}
    judged = result.judge(study.expect(branches).takes_no_longer_than(100))
    assert judged.verdict == "inconclusive"
    assert "unknown latency" in judged.message
    lab.report(result)


def test_shared_calls_are_bought_once_and_unreadable_answers_again(lab, api):
    @prompt
    def advised(chat):
        chat.closing += chat.ask_once("Any advice?")

    answer_users(api, u1="No idea.")
    result = lab.run(study_on(lab, api, baseline, advised), batch=True)
    assert api.sizes == [4 + 1, 1 + 4, 2, 2, 2, 1]
    assert [row.attempts for row in rows(result)] == [1, 5, 1, 1] * 2


def test_a_prompt_that_catches_a_missing_reply_buys_nothing_more(lab, api):
    @prompt
    def careful(chat):
        try:
            chat.ask("First?")
        except Exception:
            chat.map(lambda fork, text: fork.ask(text), ["Instead?"])

    lab.run(study_on(lab, api, careful), batch=True)
    assert not any("Instead?" in text_of(body) for body in api.billed)


def with_logprobs(body):
    status, reply, headers = completion("Yes", finish_reason="length")
    yes = 0.9 if "Liked" in text_of(body) else 0.1
    top = [
        {"token": token, "logprob": math.log(chance), "bytes": None}
        for token, chance in (("Yes", yes), ("No", 1 - yes))
    ]
    if body.get("logprobs"):
        reply["choices"][0]["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
    return status, reply, headers


def test_choose_gets_its_logprobs_after_one_trial_call(lab, api):
    api.answer = with_logprobs
    leave_pending(lab, study := study_on(lab, api, pointwise, problems=2))
    assert [row.rank for row in rows(lab.run(study, batch=True))] == [1, 1]
    lab.run(study_on(lab, api, pointwise, problems=4), batch=True)
    assert api.sizes == [1, 19, 20]


@both_protocols
def test_a_model_with_no_logprobs_is_paid_for_one_call_at_most(lab, api):
    error = lab.error(study_on(lab, api, pointwise), batch=True)
    assert "gives no logprobs" in error
    assert "again" not in error
    assert api.sizes == ([] if api.provider == "anthropic" else [1])


def test_a_server_that_has_stopped_giving_logprobs_is_tried_anew(lab, api):
    usual, api.answer = api.answer, with_logprobs
    lab.run(study_on(lab, api, pointwise, problems=1), batch=True)
    api.answer = usual
    for _ in range(2):
        assert "gives no logprobs" in lab.error(study_on(lab, api, pointwise), batch=True)
    assert api.sizes == [1, 9, 30, 1]


def test_refusals_do_not_prove_that_a_server_gives_logprobs(lab, api):
    api.answer = lambda body: completion(None, refusal="I will not.")
    lab.run(study_on(lab, api, pointwise, problems=2), batch=True)
    assert api.sizes == [1, 4, 15]


@pytest.mark.parametrize("api", ["openai", "azure"], indirect=True)
def test_a_spent_token_limit_is_a_cut_off_reply_as_in_an_ordinary_call(lab, api, tmp_path):
    said = "Could not finish the message because max_tokens or model output limit was reached."
    answer_users(api, u1=failure(400, said))
    leave_pending(lab, study := study_on(lab, api, baseline, problems=2))
    batched = rows(lab.run(study, batch=True))
    assert [(row.finish_reason, row.attempts) for row in batched] == [("stop", 1), ("length", 5)]
    recorded = rows(Lab(tmp_path / "ordinary").record(study))
    assert batched == [replace(row, latency=None) for row in recorded]


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
@pytest.mark.parametrize("how", [{"batch": True}, {"record": "new_episodes"}], ids=str)
@pytest.mark.parametrize("code", ["enforced_spend_limit_reached", "contract_spend_limit_reached"])
def test_a_spend_limit_is_not_waited_out(lab, api, how, code):
    error = {"type": "rate_limit_error", "message": "Over.", "details": {"error_code": code}}
    refusal = 429, {"type": "error", "error": error}
    api.around = lambda step, serve: refusal if step in ("create", "call") else serve()
    assert "spend limit" in lab.error(study_on(lab, api, baseline, concurrency=1), **how)
    assert sum(step in ("create", "call") for step, _ in api.headers) == 1


@pytest.mark.parametrize("api", ["azure"], indirect=True)
def test_an_upload_that_makes_no_batch_is_deleted(lab, api):
    study, usual, api.upload_statuses = (
        study_on(lab, api),
        api.upload_statuses,
        ["pending", "error"],
    )
    assert "did not process the batch's upload" in lab.error(study, batch=True)
    api.upload_statuses = usual
    api.around = lambda step, serve: failure(400, "Not so.") if step == "create" else serve()
    assert "Not so." in lab.error(study, batch=True)
    assert (api.sizes, api.uploads, len(api.statuses)) == ([], [], 2)


def test_an_upload_that_cannot_be_deleted_is_named_and_fails_nothing(lab, api, capsys):
    api.around = lambda step, serve: failure(403, "Forbidden.") if step == "delete" else serve()
    lab.run(study_on(lab, api), batch=True)
    assert "the upload file-0 could not be deleted" in capsys.readouterr().err


@both_protocols
def test_overflows_and_refusals_are_stored_as_in_an_ordinary_recording(lab, api, tmp_path):
    if api.provider == "anthropic":
        overflow = failure(400, "prompt is too long: 300000 tokens > 200000 maximum")
        refusal = anthropic_message("", "refusal")
    else:
        overflow = failure(400, "This model's maximum context length is 8 tokens.")
        refusal = completion(None, refusal="I will not.")
    answer_users(api, u1=overflow, u2=refusal)
    result = lab.run(study := study_on(lab, api, baseline), batch=True)
    reasons = [row.finish_reason for row in rows(result)]
    assert (reasons, api.sizes) == (["stop", "context_overflow", "content_filter", "stop"], [4])
    (ordinary := Lab(tmp_path / "ordinary")).record(study)
    assert without_latency(lab.cassette()) == without_latency(ordinary.cassette())


@both_protocols
@pytest.mark.parametrize(
    ("reply", "sizes", "said"),
    [
        (failure(500, "Our fault."), [4, 1, 1, 1], "Our fault."),
        (failure(400, "Bad field sk-not-a-real-key."), [4], "Bad field [secret]."),
        (failure(402, "insufficient_quota"), [4], "quota or credit is used up"),
    ],
)
def test_an_error_is_no_ranking_and_is_not_asked_for_ever(lab, api, reply, sizes, said):
    usual, study = api.answer, study_on(lab, api, baseline)
    answer_users(api, u1=reply)
    error = lab.error(study, batch=True)
    assert said in error
    assert "study.run(batch=True) again" in error
    assert (api.sizes, len(read_lines(lab.cassette()))) == (sizes, 1 + 3)
    api.answer = usual
    lab.run(study, batch=True)
    assert len(api.billed) == 4


def test_a_reply_that_broke_off_is_charged_and_asked_again(lab, api, capsys):
    replies = [completion("[1, 2", finish_reason="error"), (200, {"nonsense": 1}, {}), "[2, 1]"]
    api.answer = lambda body: replies.pop(0)
    result = lab.run(study_on(lab, api, baseline, problems=1), batch=True)
    assert (rows(result)[0].attempts, api.sizes) == (1, [1, 1, 1])
    matches(
        capsys.readouterr().err,
        "Spent in this run: * USD on 1 call and 2 that broke off.",
        "That includes estimates for 1 call that gave no token counts.",
    )


def test_one_result_with_impossible_counts_does_not_hold_up_its_batch(lab, api):
    odd = [completion(usage={"prompt_tokens": -1, "completion_tokens": 1})]
    api.answer = lambda body: odd.pop() if odd else "[2, 1]"
    assert len(rows(lab.run(study_on(lab, api, baseline), batch=True))) == 4
    assert api.sizes == [4, 1]


def test_a_refused_default_temperature_is_left_out(lab, api):
    usual, refusal = api.answer, failure(400, "Unsupported value: 'temperature'.")
    api.answer = lambda body: refusal if "temperature" in body else usual(body)
    lab.run(study_on(lab, api, rephrase), batch=True)
    assert api.sizes == [4, 4, 4]
    assert "Leave temperature= out" in lab.error(study_on(lab, api, temperature=0.5), batch=True)


@both_protocols
def test_the_rest_of_an_expired_batch_is_asked_again(lab, api):
    usual, api.ending = api.answer, "expired"
    api.answer = lambda body: (
        usual(body) if len(api.billed) < 2 * len(api.batches) + 2 else UNFINISHED
    )
    lab.run(study_on(lab, api, baseline, problems=5), batch=True)
    assert (api.sizes, len(api.billed)) == ([5, 3, 1], 5)


@both_protocols
@pytest.mark.parametrize("is_waiting", [True, False])
def test_cancelling_keeps_the_finished_part_and_stops_the_run_that_waits(lab, api, is_waiting):
    usual, api.ending, study = api.answer, "cancelled", study_on(lab, api, rephrase)
    answer_users(api, u1=UNFINISHED)
    if is_waiting:
        assert "batch_0 was cancelled" in lab.error(study, batch=True)
    else:
        leave_pending(lab, study)
    assert api.sizes == [4]
    api.answer, api.ending, api.polls = usual, "completed", 0
    lab.run(study, batch=True)
    assert len(api.billed) == 8


@both_protocols
def test_a_batch_over_the_queue_limit_is_split(lab, api):
    api.room = 3
    lab.run(study := study_on(lab, api, baseline, problems=10), batch=True)
    assert len(api.billed) == 10
    api.room = 0
    assert "limit" in lab.error(study_on(lab, api, right), batch=True)
    assert (len(api.billed), left_files(lab)) == (10, [])
    lab.run(study)


@pytest.mark.parametrize(("limit", "value"), [("most_requests", 3), ("most_bytes", 4500)])
def test_a_batch_over_the_providers_size_is_split(lab, api, monkeypatch, limit, value):
    monkeypatch.setattr(f"pytest_recprompt.llm.batches.openai_api.OpenAiApi.{limit}", value)
    lab.run(study_on(lab, api, baseline, problems=7), batch=True)
    assert api.sizes == [3, 3, 1]


def test_the_budget_is_reserved_before_submitting(lab, api, capsys):
    study = study_on(lab, api, baseline, problems=20, price=(10, 20))  # 0.0051 USD a batched call
    assert "the budget does not cover" in lab.error(study, batch=True, budget=0)
    assert api.sizes == []
    assert "the budget does not cover" in lab.error(study, batch=True, budget=0.05)
    assert len(api.billed) == 9
    matches(capsys.readouterr().err, "Spent*0.0459 USD on 9 calls.", "The budget of 0.05 USD stop*")
    leave_pending(lab, study)
    # The pending batch takes all of this budget, so the new prompt gets none.
    both = lab.study(baseline, right, problems=20, models=[api.model(price=(10, 20))])
    assert "1 of 2 cells failed" in lab.error(both, batch=True, budget=0.06)
    assert len(api.billed) == 20


def test_a_budget_holds_though_a_later_turn_is_far_longer_than_guessed(lab, api, capsys):
    @prompt
    def wordy(chat):
        chat.ask("Briefly.", max_tokens=10)
        chat.ask("At length.")

    def answer(body):
        usage = {"prompt_tokens": 1, "completion_tokens": 30 if "At length" in text_of(body) else 1}
        return completion(usage=usage)

    api.answer = answer
    study = study_on(lab, api, baseline, wordy, problems=20, price=(0, 2000), max_tokens=30)
    # A call of 30 tokens costs 0.03 USD, so the second turns alone would cost 0.6.
    assert "the budget does not cover" in lab.error(study, batch=True, budget=0.3)
    assert 0.27 <= spent(capsys) <= 0.3


@both_protocols
@pytest.mark.parametrize("limit", [{}, {"max_tokens": 4000}], ids=["no limit", "max_tokens"])
def test_a_budget_holds_on_a_model_that_writes_long_replies(lab, api, capsys, limit):
    api.answer = lambda body: reply_of_length(api.provider, 4000, read=400)
    study = study_on(lab, api, baseline, problems=40, price=(1, 10), **limit)
    assert "the budget does not cover" in lab.error(study, batch=True, budget=0.25)
    assert len(api.billed) == 12  # of 0.0202 USD each
    assert spent(capsys) == pytest.approx(0.2424, abs=0.001)


def test_a_short_turn_says_nothing_of_the_next_ones_length(lab, api, capsys):
    @prompt
    def wordy(chat):
        chat.ask("Briefly.")
        chat.ask("At length.")

    api.answer = lambda body: reply_of_length("openai", 9000 if "At length" in text_of(body) else 5)
    lab.error(study_on(lab, api, wordy, problems=8, price=(1, 10)), batch=True, budget=0.3)
    assert 0.25 < spent(capsys) <= 0.3


def test_short_replies_soon_free_a_budget_that_is_twice_the_cost(lab, api):
    # A call costs 0.00051 USD, and could cost 64 times as much.
    lab.run(study_on(lab, api, baseline, problems=200), batch=True, budget=0.2)
    assert len(api.sizes) <= 4


def test_an_ample_budget_adds_no_round(lab, api):
    lab.run(study_on(lab, api, baseline, rephrase), batch=True, budget=1)
    assert api.sizes == [8, 4]


def test_one_budget_covers_all_models(lab, api):
    models = [api.model(name, price=(10, 20)) for name in "ab"]
    lab.error(lab.study(baseline, models=models), batch=True, budget=0.1)
    assert len(api.billed) == 19


def test_what_cannot_be_batched_is_named_and_not_bought(lab, api, capsys):
    @ranker
    def mine(problem):
        return [item["id"] for item in problem.candidates]

    other = Model("other", id="deepinfra/m", api_base=api.url)
    models = [api.model(), lab.model("local"), other, api.model("pro", id="openai/o3-pro")]
    error = lab.error(lab.study(baseline, mine, problems=2, models=models), batch=True)
    matches(error, "*3 of 5 cells failed.", '*study.run(record="new_episodes")*')
    said = capsys.readouterr().err
    for reason, name in [
        ("the model is a function", "local"),
        ("the provider's batches are not supported", "other"),
        ("a ranker makes its own requests", "mine"),
        ("litellm does not call it by chat completions", "pro"),
    ]:
        matches(said, f"recprompt: left for an ordinary recording, as {reason}: *{name}*")
    assert (api.sizes, api.requests, lab.calls()) == ([2], [], 0)


@both_protocols
def test_a_server_with_no_batches_and_a_wrong_key_are_told_apart(lab, api, capsys):
    assert "API key" in lab.error(study_on(lab, api, api_key="sk-wrong-key"), batch=True)
    api.around = lambda step, serve: failure(404, "Not found.")
    assert "Nothing is recorded" in lab.error(study_on(lab, api), batch=True)
    assert "its server has no batch API" in capsys.readouterr().err
    assert left_files(lab) == []


def test_batches_do_not_rewrite(lab, api):
    assert "revision=" in lab.error(study_on(lab, api), batch=True, record="rewrite")
    assert api.headers == []
