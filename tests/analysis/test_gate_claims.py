"""Gates on segments, other metrics, several problems for a user, and latency."""

import random

import pytest
from simulated_scores import gate, row


def both(numbers, new, old, country=None, **fields):
    """The two prompts' rows. Where `new` and `old` differ, one user in three is a tie."""
    fields |= {"segments": {"country": country} if country else {}}
    return [
        row(n, rank if n % 3 else 2, prompt, calls=prompt, **fields)
        for n in numbers
        for prompt, rank in (("new", new), ("old", old))
    ]


WINS_IN_US = both(range(100), 1, 9, "US", user_type="light")
LOSES_IN_JP = both(range(100, 130), 9, 1, "JP", user_type="heavy", dataset="e")
WORLD = WINS_IN_US + LOSES_IN_JP


@pytest.mark.parametrize("relation", ["beats", "no_worse_than"])
def test_where(relation):
    assert gate(WORLD, relation).verdict == "pass"
    assert gate(WORLD, relation, where={"country": "US"}).verdict == "pass"
    judged = gate(WORLD, relation, where={"country": "JP"})
    assert judged.verdict == "fail"
    assert "on m (e, country=JP)" in judged.message
    assert "n = 30 users" in judged.message


def test_where_takes_a_users_problems_and_not_the_user():
    rows = [
        row(2 * user + n, rank if prompt == "new" else 3, prompt, user=f"u{user}", segments=segment)
        for user in range(20)
        for n, (rank, segment) in enumerate([(1, {"on": "web"}), (9, {"on": "app"})])
        for prompt in ("new", "old")
    ]
    assert gate(rows, "beats", where={"on": "web"}).verdict == "pass"
    assert gate(rows, "loses_to", where={"on": "app"}).verdict == "pass"


@pytest.mark.parametrize("relation", ["beats", "no_worse_than"])
@pytest.mark.parametrize(
    ("by", "value"), [("country", "JP"), ("user_type", "heavy"), ("dataset", "e")]
)
def test_by_names_the_segments_where_the_claim_does_not_hold(relation, by, value):
    judged = gate(WORLD, relation, by=by)
    assert judged.verdict == "fail"
    assert judged.message.splitlines()[0].endswith(f"fails for {by}={value}.")
    assert gate(WINS_IN_US + both(range(100, 130), 1, 9, "JP"), relation, by=by).verdict == "pass"


def test_problems_that_lack_the_segment_are_not_dropped_in_silence():
    rows = WINS_IN_US + both(range(100, 130), 9, 1)
    assert "fails for problems with no country" in gate(rows, by="country").message
    assert "30 problems with no country" in gate(rows, where={"country": "US"}).message


@pytest.mark.parametrize(
    ("relation", "new", "users"), [("no_worse_than", 2, 59), ("beats", 2, 5), ("beats", 1, 11)]
)
def test_a_small_segment_is_named_with_the_users_that_it_needs(relation, new, users):
    rows = WINS_IN_US + both(range(100, 103), new, 2, "FR")
    judged = gate(rows, relation, by="country", margin=0.05)
    assert (judged.verdict, judged.outcome) == ("inconclusive", "failed")
    assert f"cannot be judged for country=FR (it needs about {users} users)" in judged.message
    judged = gate(rows, relation, where={"country": "FR"}, margin=0.05)
    assert f"about {users} " in judged.message
    if (relation, new) != ("beats", 2):  # no number of ties is a win
        enough = WINS_IN_US + both(range(100, 100 + users), new, 2, "FR")
        assert gate(enough, relation, by="country", margin=0.05).verdict == "pass"


def test_allow_inconclusive_excuses_a_small_segment_but_not_a_worse_one():
    small = both(range(200, 203), 2, 2, "FR")
    assert gate(WINS_IN_US + small, by="country", allow_inconclusive=True).outcome == "passed"
    assert gate(WORLD + small, by="country", allow_inconclusive=True).outcome == "failed"


def test_a_segment_that_is_new_since_acceptance_does_no_harm():
    before = [row(number, segments={"country": "US"}) for number in range(20)]
    rows = [*before, row(20, segments={"country": "FR"})]
    judged = gate(rows, accepted=before, by="country")
    assert judged.verdict == "pass"
    assert "not judged, as all their problems were added: 'country=FR'" in judged.message
    assert gate(rows, accepted=before, where={"country": "FR"}, xfail="").outcome == "failed"


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"by": "county"}, "'county'. The segments are 'country', 'dataset', 'user_type'."),
        ({"where": {"county": "JP"}}, "The segments are 'country', 'dataset', 'user_type'."),
        ({"where": {"country": "jp"}}, "the country 'jp'. Its values are 'JP', 'US'."),
        ({"where": {"country": "JP", "dataset": "d"}}, "no such problems."),
        ({"user_type": "vip"}, "no such users (types: heavy, light)."),
    ],
)
def test_a_mistyped_segment_is_never_excused(options, ending):
    judged = gate(WORLD, xfail="known", allow_inconclusive=True, **options)
    assert judged.outcome == "failed"
    assert judged.message.endswith(ending)


def test_a_segments_value_cannot_start_a_line():
    judged = gate(both(range(30), 9, 1, "JP\n::error::x"), by="country")
    assert "\n::error" not in judged.message


def test_the_same_users_in_four_datasets_are_no_more_evidence():
    once = both(range(6), 1, 9)
    four = [one for name in "defg" for one in both(range(6), 1, 9, dataset=name)]
    for relation, line in [
        ("beats", "paired test p"),
        ("beats", "Wilcoxon p"),
        ("no_worse_than", "90% interval"),
    ]:
        found = [
            [one for one in gate(rows, relation).message.splitlines() if line in one]
            for rows in (once, four)
        ]
        assert found[0] == found[1] != []
    assert f"Wilcoxon p = {0.5**4:.3g}" in gate(four, "beats").message
    assert "n = 6 users, with 24 problems" in gate(four, "beats").message


@pytest.mark.parametrize("test", [None, "lmem"])
@pytest.mark.parametrize(
    ("metric", "is_mixed"),
    [("ndcg", True), ("hit@3", True), ("ndcg@10", False), ("mrr", False), ("brands", False)],
)
def test_the_mixed_model_is_for_ndcg_and_hit_at_the_studys_k(metric, is_mixed, test):
    rows = [
        row(n, rank if n % 3 else 2, prompt, model, scores={"brands": n * (prompt == "new")})
        for n in range(30)
        for prompt, rank in (("new", 1), ("old", 9))
        for model in "ab"
    ]
    judged = gate(rows, "beats", metric=metric, test=test)
    assert judged.verdict == "pass"
    assert ("mixed model p" in judged.message, "Wilcoxon" not in judged.message) == (is_mixed,) * 2


def test_the_order_of_the_rows_changes_nothing():
    draw = random.Random(0)
    rows = [
        row(n, draw.randint(1, 5), prompt, user=f"u{n % 7}", repeat=repeat, calls=None)
        for n in range(40)
        for prompt in ("new", "old")
        for repeat in (1, 2, 3)
    ]
    assert gate(rows, margin=0.3) == gate(draw.sample(rows, len(rows)), margin=0.3)


def test_cost_and_failures_are_by_problem_whatever_the_repeats():
    before = [row(n, user=f"u{n % 2}", repeat=repeat) for n in range(10) for repeat in (1, 2, 3)]
    rows = [
        row(n, user=f"u{n % 2}", repeat=repeat, ranked=int(n > 0 or repeat > 1))
        for n in range(10)
        for repeat in (1, 2)
    ]
    cost = gate(rows, "costs_no_more_than", accepted=before)
    assert cost.verdict == "pass"
    assert cost.message.startswith("new costs 1.00 USD per 1,000 problems, against 1.00")
    cost = gate(rows, "costs_no_more_than", accepted=before, shared=0.01)
    assert cost.message.startswith("new costs 2.00 USD per 1,000 problems, against 1.00")
    failures = gate(rows, "fails_no_more_than", accepted=before, margin=0.05)
    assert failures.verdict == "pass"
    assert failures.message.startswith("new fails on 0.5 of 10 problems, against 0 for")
    assert gate(rows, "fails_no_more_than", accepted=before, margin=0.04).verdict == "fail"


def timed(latencies, **fields):
    return [row(number, latency=latency, **fields) for number, latency in enumerate(latencies)]


@pytest.mark.parametrize(("percentile", "seconds"), [(95, 95), (50, 50), (100, 100), (0.5, 1)])
def test_latency_is_held_at_its_percentile(percentile, seconds):
    for limit, verdict in ((seconds, "pass"), (seconds - 0.01, "fail")):
        rows = timed(range(100, 0, -1))
        judged = gate(rows, "takes_no_longer_than", seconds=limit, percentile=percentile)
        assert judged.verdict == verdict
        assert judged.message.splitlines()[0].endswith(f": {seconds} s.")


def test_a_quick_model_or_segment_does_not_hide_a_slow_one():
    rows = timed([0.1] * 100) + timed([3] * 2, model="slow")
    judged = gate(rows, "takes_no_longer_than", seconds=2)
    assert judged.verdict == "fail"
    assert "new-slow-d: 3 s; 2 of 2 rankings took over 2 s" in judged.message
    rows = [*timed([0.1] * 100, user_type="light"), row(100, latency=3, user_type="heavy")]
    assert gate(rows, "takes_no_longer_than", seconds=2).verdict == "pass"
    assert gate(rows, "takes_no_longer_than", seconds=2, by="user_type").verdict == "fail"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (timed([0.1] * 99 + [None]), "new-m-d has an unknown latency"),
        (timed([0.0] * 9, model=None), "new-d recorded no call"),
        (timed([0.0] * 9, input_tokens=0), "new-m-d recorded no call"),
    ],
)
def test_latency_that_was_not_recorded_is_never_excused(rows, cause):
    judged = gate(rows + timed([1], model="b"), "takes_no_longer_than", seconds=2, xfail="known")
    assert (judged.verdict, judged.outcome) == ("inconclusive", "failed")
    assert cause in judged.message


def test_a_rankers_problems_without_a_call_do_not_count_as_quick():
    judged = gate(timed([0] * 99 + [3], model=None), "takes_no_longer_than", seconds=2)
    assert judged.verdict == "fail"
    assert "99 more made no call" in judged.message
