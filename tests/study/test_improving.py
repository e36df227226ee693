"""Searching for a better prompt, with a simulated ranker and a simulated writer."""

import json
import re
import shutil

import pytest
from lab import dataset, spent
from project import problem
from rewriting import FILE, rank, searchable, skills, writing

from pytest_recprompt import Dataset, RecpromptError, Reply, metric, prompt
from pytest_recprompt.analysis.search import split_users
from pytest_recprompt.prompts import baseline

SEARCHED, HELD_OUT = split_users((f"u{number:03}" for number in range(60)), 0.5)
BETTER = skills(10, 20, 60, 40, 5, 15, 25, 35, 11, 21, 90, 41, 6, 16, 26, 36)


def improve(lab, study, prod, write=BETTER, **options):
    options = {"record": "new_episodes", "generations": 1, **options}
    return study.improve(prod, writer=lab.model("writer", write), root=lab.path, **options)


def said(found):
    return " ".join(str(found).split())


def users_in(text):
    return {f"u{int(number):03}" for number in re.findall(r"Seen (\d+)", text)}


def test_the_winner_is_judged_on_users_that_nothing_else_saw(lab, capsys):
    study, prod = searchable(lab)
    found = improve(lab, study, prod, generations=2)
    texts = ["\n".join(message["content"] for message in sent) for sent in lab.requests]
    on_held_out = [text for text in texts if users_in(text) & set(HELD_OUT)]
    assert sorted(re.search(r"Skill \d+", text)[0] for text in on_held_out) == sorted(
        ["Skill 30", "Skill 90"] * len(HELD_OUT)
    )
    assert not any("rewrite" in text for text in on_held_out)
    assert len(set(texts)) == len(texts)
    assert f"{len(HELD_OUT)} held-out users can show a gain in nDCG@3" in capsys.readouterr().err

    # The gain is that of an ordinary study of the two prompts on those users.
    problems = [problem(int(user[1:])) for user in HELD_OUT]
    new = found.prompt.named("new")
    check = lab.study(prod, new, problems=problems, name="check", models=[lab.model(call=rank)])
    lab.calls()
    before, after = lab.record(check).cells
    assert lab.calls() == 0
    assert (found.verdict, found.gain) == ("pass", pytest.approx(after.ndcg - before.ndcg))
    assert 0 < found.interval[0] < found.gain < found.interval[1]
    assert re.search(
        f"^pass: .* goes from {before.ndcg:.3f} to {after.ndcg:.3f}: .* 95% interval .* "
        r"from 1.02 to 1.02 USD per 1,000 users .* Failures go from 0.0% to 0.0%.* "
        r"- {% block advice %}Skill 30.{% endblock %} \+ {% block advice %}Skill 90.* "
        "Generation 1 .* Skill 60. Generation 2 .* Skill 90. Recorded cost",
        said(found),
    )


def test_it_replays_and_the_saved_winner_buys_only_the_users_that_it_never_met(lab):
    study, prod = searchable(lab)
    found = improve(lab, study, prod)
    lab.calls()
    assert str(improve(lab, study, prod, record="none")) == str(found)
    assert str(improve(lab, study, prod, budget=0)) == str(found)
    found.save(lab.path / "prod.yaml")
    saved = (lab.path / "prod.yaml").read_text()
    assert saved == FILE.replace("30", "60")
    study, _ = searchable(lab, 62, saved)
    assert (lab.record(study).cells[0].users, lab.calls()) == (62, 2)
    shutil.rmtree(lab.path / "cassettes/s.improve")
    assert lab.run(study).cells[0].users == 62


def test_a_rewrite_that_helps_only_the_search_s_users_is_not_returned(lab):
    def flattering(messages):
        is_searched = users_in(messages[1]["content"]) <= set(SEARCHED)
        return rank(messages if is_searched else [{"content": "Skill 30."}, messages[1]])

    study, prod = searchable(lab, models=[lab.model(call=flattering)])
    found = improve(lab, study, prod)
    assert (found.verdict, found.gain, found.prompt) == ("inconclusive", 0, prod)
    assert "prod on sim stays as it is" in said(found)
    found.save(lab.path / "new.yaml")
    assert (lab.path / "new.yaml").read_text() == FILE


def test_with_no_better_rewrite_the_held_out_users_are_spared(lab):
    found = improve(lab, *searchable(lab), skills(1, 2))
    assert (found.verdict, found.gain, found.interval) == ("fail", None, None)
    assert "No rewrite was ahead of it, so the held-out users were not used." in said(found)
    assert not users_in(str(lab.requests)) & set(HELD_OUT)


def test_a_gain_that_only_the_fallback_earns_does_not_pass(lab):
    def silent_unless_skilled(messages):
        return rank(messages) if "Skill" in messages[0]["content"] else Reply("No.", 1000, 1)

    problems = [{**problem(10 * number), "user": f"u{number:03}"} for number in range(60)]
    study, prod = searchable(
        lab,
        options={"fallback": "given", "attempts": 1},
        problems=problems,
        models=[lab.model(call=silent_unless_skilled)],
    )
    found = improve(lab, study, prod, writing("Say nothing."))
    assert found.gain > 0.3
    assert (found.verdict, found.prompt) == ("inconclusive", prod)
    assert re.search("Failures go from 0.0% to 100.0%.*mostly the fallback's", said(found))


def test_bad_rewrites_are_dropped_before_they_cost_anything(lab):
    cut_off = Reply("```\nSkill 99", 1, 1, finish_reason="length")
    replies = "```\n```", " skill\n30. ", "Skill 99. " * 40, "Skill 98, like OTHER  B.", cut_off
    write = writing(*replies, "Skill 97 \x1b[2J", "Skill 70 {{ user }}", "Skill 70 {{ user }}")
    found = improve(lab, *searchable(lab), write)
    assert (
        "ran 1 rewrite and dropped 7 (2 repeated, 1 empty, 1 too long, 1 quoting an item, "
        "1 cut off, 1 not plain text)"
    ) in said(found)
    systems = {sent[0]["content"] for sent in lab.requests if sent[0]["role"] == "system"}
    assert systems == {"You rank items.\nSkill 30.", "You rank items.\nSkill 70 {{ user }}"}


def test_a_rewrite_that_breaks_the_user_s_parser_loses(lab):
    def answer(messages):
        broken = {"Skill 1.": "No JSON.", "Skill 2.": "[77]"}
        return broken.get(messages[0]["content"].splitlines()[-1]) or rank(messages)

    def parse(reply, problem):
        return [f"c{number - 1}" for number in json.loads(reply)]

    options = {"parse": parse, "attempts": 1}
    study, prod = searchable(lab, options=options, models=[lab.model(call=answer)])
    found = improve(lab, study, prod, skills(1, 2, 90, 3, 4))
    assert (found.verdict, found.prompt.parse) == ("pass", parse)
    assert "now: Skill 90." in said(found)


def test_the_writer_sees_the_text_the_prompt_and_the_answers_of_what_went_badly(lab):
    improve(lab, *searchable(lab), writing(""))
    requests = [sent[0]["content"] for sent in lab.requests if sent[0]["role"] == "user"]
    assert len(set(requests)) == 8
    for text in requests:
        assert "```\nSkill 30.\n```" in text
        problems = re.findall(
            r"You rank items.*?answer\]\n(.*?)\n.*?\nLiked \(\D+(\d+)", text, re.S
        )
        assert [answer.endswith(f" {right}]") for answer, right in problems] == [True] * 3


@pytest.mark.parametrize("calls", [10, 29, 100, 290])
def test_it_resumes_wherever_it_broke_off_and_buys_nothing_twice(lab, calls):
    def until_the_outage(answer):
        def call(messages):
            if len(lab.requests) >= calls:
                raise ConnectionError("down")
            return answer(messages)

        return call

    failing = lab.model(call=until_the_outage(rank), concurrency=1)
    writer = lab.model("writer", until_the_outage(BETTER), concurrency=1)
    study, prod = searchable(lab, models=[failing])
    with pytest.raises(RecpromptError, match=r"(?s)down.*The search is unfinished"):
        study.improve(prod, writer=writer, generations=1, record="new_episodes", root=lab.path)
    with pytest.raises(RecpromptError, match='with record="new_episodes"'):
        improve(lab, *searchable(lab), record="none")
    assert improve(lab, *searchable(lab)).verdict == "pass"
    assert len(set(map(str, lab.requests))) == len(lab.requests)


def test_a_writer_that_refuses_everything_is_an_error(lab):
    with pytest.raises(RecpromptError, match="'writer' answered no request"):
        improve(lab, *searchable(lab), writing(Reply("", finish_reason="content_filter")))


def test_a_budget_ends_the_search_with_money_for_the_test_and_a_replay_ends_there(lab, capsys):
    study, prod = searchable(lab)
    found = improve(lab, study, prod, generations=2, budget=0.65)
    assert (found.verdict, 0.3 < spent(capsys) <= 0.65) == ("pass", True)
    assert "Skill 60. The budget ended the search here." in said(found)
    lab.calls()
    for options in {"record": "none"}, {"budget": 0.65}:
        assert str(improve(lab, study, prod, generations=2, **options)) == str(found)
    assert lab.calls() == 0
    assert "Skill 90" in str(longer := improve(lab, study, prod, generations=2, budget=5))
    assert str(improve(lab, study, prod, generations=2, record="none")) == str(longer)


def test_rewrites_that_cost_more_than_expected_cannot_spend_the_test_s_money(lab, capsys):
    def dear_in_the_second_generation(messages):
        is_dear = re.search(r"Skill \d?[16]\.$", messages[0]["content"])
        return Reply(rank(messages).text, 8000 if is_dear else 1000, 10)

    study, prod = searchable(lab, models=[lab.model(call=dear_in_the_second_generation)])
    found = improve(lab, study, prod, generations=2, budget=1.1)
    assert any("Skill 11" in sent[0]["content"] for sent in lab.requests)
    assert (found.verdict, spent(capsys) <= 1.1) == ("pass", True)
    assert str(improve(lab, study, prod, generations=2, record="none")) == str(found)


def test_several_datasets_repeats_and_a_metric_of_one_s_own(lab):
    @metric
    def liked_last(ranking, problem):
        return 5 * (ranking[-1]["title"] == "Liked")

    datasets = [dataset(60), dataset(3, "tiny")]
    study, prod = searchable(lab, datasets=datasets, repeats=2, metrics=[liked_last, "ndcg"])
    found = improve(lab, study, prod, skills(0, 90))
    assert found.verdict == "pass"
    assert re.search(r"liked_last goes from \S+ to 5.000.*now: Skill 0\.", said(found))


def test_in_clicks_the_gain_and_its_interval_are_those_of_a_report(lab):
    def log(users):
        requests = [{**problem(int(user[1:])), "id": user} for user in users]
        unclicked = [{**line, "id": f"{line['id']}b", "relevant": []} for line in requests[:20]]
        for line in unclicked:
            del line["positive"]
        return Dataset("d", requests + unclicked, position_bias=(0.2, 0.4))

    users = [*HELD_OUT, *SEARCHED]
    study, prod = searchable(lab, datasets=[log(users)], metrics=["clicks"])
    found = improve(lab, study, prod, skills(100))
    assert found.verdict == "pass"
    assert re.search(r"clicks goes from .* That is \+\d+\.\d% \(\+", said(found), re.I)
    arguments = {"datasets": [log(HELD_OUT)], "metrics": ["clicks"], "baseline": prod}
    check = lab.study(prod, found.prompt.named("new"), models=[lab.model(call=rank)], **arguments)
    row = lab.report(lab.record(check))["paired"][0]
    expected = row["difference"], row["low"], row["high"]
    assert (found.gain, *found.interval) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("users", "options", "message"),
    [
        (12, {}, "12 users are too few to show a gain"),
        (60, {"holdout": 0.99}, "60 users are too few"),
        (60, {"budget": 0.005}, "a budget of 0.005 USD is too small for a search. The held-out"),
        (60, {"holdout": 50}, "holdout= is a share"),
        (60, {"generations": 0}, "generations= is a whole number"),
        (60, {"record": "rewrite"}, "a search only adds recordings"),
        (60, {"model": "other"}, "it has no model 'other'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(lab, users, options, message):
    with pytest.raises(RecpromptError, match=message):
        improve(lab, *searchable(lab, users), **options)
    assert lab.calls() == 0


def test_it_needs_a_prompt_file_one_model_and_under_a_budget_the_writer_s_price(lab):
    with pytest.raises(RecpromptError, match="'baseline' is Python code"):
        improve(lab, lab.study(), baseline)
    study, prod = searchable(lab, models=[lab.model(name, rank) for name in "ab"])
    with pytest.raises(RecpromptError, match=r"a search is for one model\. Choose 'a', 'b'"):
        improve(lab, study, prod)
    with pytest.raises(RecpromptError, match="it has no prompt 'other'"):
        improve(lab, study, prompt.from_file(lab.path / "prod.yaml").named("other"))
    writer = lab.model("writer", BETTER, price=None)
    with pytest.raises(RecpromptError, match="cannot hold for 'writer'"):
        study.improve(
            prod, writer=writer, model="b", record="new_episodes", budget=5, root=lab.path
        )
    assert "beats prod on b" in str(improve(lab, study, prod, skills(90), model="b"))
