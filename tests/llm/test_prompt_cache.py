"""Prompt caching through the real litellm, against a simulated Anthropic cache on loopback."""

import json
import threading
import time

import pytest
from lab import rows, spent
from loopback import USAGE, anthropic_message, completion, converse, failure
from project import problem, read_lines

from pytest_recprompt import Model, parse_ids, prompt
from pytest_recprompt.llm.cache_marks import openings, shared, with_marks
from pytest_recprompt.prompts import baseline, react, rephrase, self_consistency, self_refine

SONNET = "claude-sonnet-4-5"  # 3 and 15 USD a million, and it caches from 1,024 tokens


def blocks_of(request):
    turns = [("system", request.get("system", []))]
    turns += [(message["role"], message["content"]) for message in request["messages"]]
    return [(role, block) for role, blocks in turns for block in blocks]


class Cache:
    """As Anthropic documents it: whole blocks match, and an entry exists once its reply begins."""

    def __init__(self):
        self.entries, self.lock, self.delay, self.keeps = set(), threading.Lock(), 0, True
        self.billed = self.plain = 0
        self.usages = []

    def __call__(self, request):
        so_far, total, marks = (), 0, []
        for role, block in blocks_of(request):
            assert block["text"].strip()
            so_far, total = (*so_far, (role, block["text"])), total + len(block["text"]) / 4
            if "cache_control" in block and total >= 1024:
                marks.append((so_far, round(total)))
        assert len(marks) <= 4
        read = max((size for entry, size in marks if entry in self.entries), default=0)
        written = marks[-1][1] - read if marks else 0
        time.sleep(self.delay)
        with self.lock:
            self.entries.update(entry for entry, _ in marks if self.keeps)
            self.plain += round(total)
            self.billed += round(total) - 0.9 * read + 0.25 * written
            self.usages.append((read > 0, written > 0))
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        usage |= {"input_tokens": round(total) - read - written, "output_tokens": 10}
        return anthropic_message(usage=usage)


@pytest.fixture
def cache(server):
    server.respond = Cache()
    return server.respond


@pytest.fixture
def study(lab, server):
    def make(*prompts, id=SONNET, users=1, items=200, **options):
        history = [{"id": f"h{n}", "title": f"A long title, number {n}"} for n in range(items)]
        problems = [
            (one := problem(n)) | {"history": one["history"] + history} for n in range(users)
        ]
        model = Model("sim", id=id, api_base=server.url, api_key="unused", **options)
        return lab.study(*prompts, problems=problems, models=[model])

    return make


@prompt
def one_turn_of_its_own(chat):
    return parse_ids(chat.ask("Rank them."), chat.problem)


@prompt
def until_it_likes_the_reply(chat):
    while not chat.ask("Rank them.").startswith("["):
        pass
    return []


@prompt
def each_candidate(chat):
    chat.map(lambda fork, item: fork.ask(f"Is {item['id']} good?"), chat.problem.candidates)


WRITE, READ, BOTH = (False, True), (True, False), (True, True)


@pytest.mark.parametrize(
    ("asked", "uses"),
    [
        (rephrase, [WRITE, READ]),
        (rephrase >> react, [WRITE, BOTH, READ]),
        (self_consistency(rephrase), [WRITE, READ, READ]),
        (each_candidate, [WRITE, *[READ] * 10]),
    ],
    ids=["two turns", "three turns", "samples", "branches"],
)
def test_a_shared_opening_is_written_once_and_only_the_bill_shows_it(
    lab, cache, study, asked, uses, capsys
):
    cache.delay = 0.05  # so that branches that did not wait would all write
    plan, [row] = lab.plan(study(asked)), rows(lab.record(study(asked)))
    assert cache.usages == uses
    assert cache.billed < 0.75 * cache.plain
    assert spent(capsys) == pytest.approx((3 * cache.billed + 150 * len(uses)) / 1e6, rel=0.005)
    assert row.cost == pytest.approx((3 * cache.plain + 150 * len(uses)) / 1e6)
    assert plan.cost < (3 * 0.8 * plan.input_tokens + 15 * plan.output_tokens) / 1e6
    assert rows(lab.run(study(asked))) == [row]


@pytest.mark.parametrize("asked", [baseline, one_turn_of_its_own, until_it_likes_the_reply])
def test_a_turn_that_nothing_is_sure_to_follow_is_not_marked(lab, server, cache, study, asked):
    lab.record(study(asked))
    assert "cache_control" not in json.dumps(server.requests)


def test_a_last_turn_is_not_marked_when_the_earlier_ones_are_copied(lab, cache, study):
    lab.record(study(self_refine(rephrase)))
    cache.usages.clear()
    lab.record(study(rephrase))
    assert cache.usages == [(False, False)]


def test_marks_change_neither_keys_nor_text(lab, server, cache, study, monkeypatch):
    def recorded():
        lab.record(study(each_candidate, concurrency=1), record="rewrite")
        header, *calls = read_lines(lab.cassette("each_candidate"))
        texts = ["".join(block["text"] for _, block in blocks_of(one)) for one in server.requests]
        server.requests.clear()
        return header, [call["key"] for call in calls], texts

    marked = recorded()
    monkeypatch.setattr("pytest_recprompt.engine.prompt_cache.shortest_cached", lambda model: None)
    assert recorded() == marked
    assert cache.usages[10:] == [READ, *[(False, False)] * 11]


def test_marking_stops_where_writes_are_never_read(lab, cache, study):
    cache.keeps = False
    lab.record(study(rephrase, users=6, concurrency=1))
    assert cache.usages == [WRITE] * 6 + [(False, False)] * 6


def test_branches_do_not_wait_for_ever_on_a_call_that_failed(lab, server, cache, study):
    server.script = [failure(400, "Unknown parameter")]
    assert "Unknown parameter" in lab.error(study(each_candidate), record="new_episodes")


def test_a_declared_price_applies_to_all_tokens(lab, cache, study):
    [row] = rows(lab.record(study(rephrase, price=(2, 0))))
    assert row.cost == pytest.approx(2 * cache.plain / 1e6)
    calls = read_lines(lab.cassette("rephrase"))[1:]
    [written] = [call["cache_write_tokens"] for call in calls if "cache_write_tokens" in call]
    assert [call["cached_tokens"] for call in calls if "cached_tokens" in call] == [written]


def test_the_plan_learns_what_the_cache_saves(lab, cache, study, capsys):
    lab.record(study(rephrase, users=2))
    capsys.readouterr()
    plan, _ = lab.plan(study(rephrase, users=4)), lab.record(study(rephrase, users=4))
    assert plan.cost == pytest.approx(spent(capsys), rel=0.02)
    assert plan.batch_cost == pytest.approx((3 * plan.input_tokens + 15 * 40) / 2e6, rel=0.001)


@pytest.mark.parametrize(
    ("id", "reply", "items", "mark"),
    [
        ("bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", converse(), 600, "cachePoint"),
        ("bedrock/us.amazon.nova-lite-v1:0", converse(), 600, None),
        ("openai/claude-sonnet-4-5", completion(), 600, None),
        (SONNET, anthropic_message(), 0, None),
    ],
    ids=["Claude on Bedrock", "Nova", "another host", "too short"],
)
def test_who_gets_marks(lab, server, study, id, reply, items, mark):
    server.respond = lambda request: reply
    region = {"aws_region_name": "us-east-1"} if id.startswith("bedrock") else {}
    lab.record(study(rephrase, id=id, items=items, **region))
    for request in map(json.dumps, server.requests):
        assert request.count(mark or "cache") == (1 if mark else 0)


def test_openais_cache_writes_are_stored_and_charged(lab, server, study, capsys):
    details = {"prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 500}}
    server.respond = lambda request: completion(usage=USAGE | details)
    lab.record(study(baseline, id="gpt-6-luna"))
    [call] = read_lines(lab.cassette())[1:]
    assert (call["cached_tokens"], call["cache_write_tokens"]) == (200, 500)
    assert call["price"][0] == 0.1
    bill = 0.1 * (300 + 200 * 0.1 + 500 * 1.25) + 10 * call["price"][1]
    assert spent(capsys) == pytest.approx(bill / 1e6, rel=0.005)


@pytest.mark.parametrize(("stored", "counted"), [(3 * (0.1 + 0.8 * 0.1 + 0.1 * 1.25), 3), (2, 2)])
def test_an_older_cassettes_price_counts_without_the_caches_rates(
    lab, server, study, stored, counted
):
    usage = {"input_tokens": 100, "output_tokens": 10}
    usage |= {"cache_read_input_tokens": 800, "cache_creation_input_tokens": 100}
    server.respond = lambda request: anthropic_message(usage=usage)
    lab.record(study(baseline))
    header, call = read_lines(lab.cassette())
    lab.cassette().write_text(
        f"{json.dumps(header)}\n{json.dumps(call | {'price': [stored, 15]})}\n"
    )
    assert rows(lab.run(study(baseline)))[0].cost == pytest.approx((1000 * counted + 150) / 1e6)


def test_a_long_chat_has_four_marks_at_most_and_no_blank_block():
    texts = ["A\n\n\n\nB\n\n ", "", *"CDEFGHIJKLM"]
    chat = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    requests = [openings(chat[:end], {}, 1) for end in range(1, len(chat) + 1, 2)]
    requests.append(openings([{"role": "user", "content": "A"}], {}, 1))
    sent = with_marks(chat, [one for one in requests[-2] if one in shared(requests)])
    assert json.dumps(sent).count("cache_control") == 4
    assert [block["text"] for block in sent[0]["content"]] == ["A", "\n\n\n\nB\n\n "]
    assert sent[-1] == chat[-1]


def test_another_schema_shares_nothing():
    chat = [{"role": "user", "content": "A"}]
    plain = openings(chat, {}, 1)
    assert shared([plain, openings(chat, {"max_tokens": 5}, 1)])
    assert not shared([plain, openings(chat, {"response_format": {"type": "json_object"}}, 1)])
