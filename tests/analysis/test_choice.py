"""Which prompt and model a report recommends. All results are simulated."""

import re

import pytest
from msgspec.structs import replace
from simulated_grid import cell, logged, placed, report, study

from pytest_recprompt.analysis.answer import find_answer, frontier
from pytest_recprompt.analysis.scored_run import ScoredRun


def answer(*cells, **options):
    return find_answer(ScoredRun(*study(*cells, **options)))


def at_rank(row, rank, **fields):
    scores = {"ndcg": float(rank == 1), "hit": float(rank == 1)}
    return replace(row, rank=rank, grades=((rank, 1),), scores=scores, **scores, **fields)


def test_the_most_accurate_and_the_cheapest_that_is_nearly_as_good():
    found = answer(
        cell("baseline", "tiny", users=2000, skill=0.5, cost=0.0001),
        cell("baseline", "small", users=2000, skill=1.9, cost=0.002),
        cell("baseline", "large", users=2000, skill=2.1, cost=0.03),
    )
    best, cheap = found.picks
    assert (best.title, best.option.model, best.decided) == ("Most accurate", "large", True)
    assert (cheap.option.model, cheap.option.cost_per_1000, cheap.decided) == ("small", 2, True)


def test_a_cheaper_one_that_only_looks_close_is_not_recommended():
    long = cell("long", users=30, skill=2, cost=1)
    # They differ on nine users, and the dear one is ahead on five of them.
    places = [(1, 10)] * 5 + [(10, 1)] * 4 + [(1, 1)] * 21
    found = answer(
        [
            at_rank(row, cheap, prompt="baseline", cost=0.001)
            for row, (_, cheap) in zip(long, places, strict=True)
        ],
        [at_rank(row, dear) for row, (dear, _) in zip(long, places, strict=True)],
    )
    assert found.cheapest.option == found.most_accurate.option
    assert found.options[0].ndcg - found.options[1].ndcg < found.margin
    assert not any(pick.decided for pick in found.picks)
    assert "baseline on m are too close to call" in found.most_accurate.reason
    assert re.search("baseline on m .* may or may not be within the margin", found.cheapest.reason)


def test_equal_prompts_seldom_have_a_winner():
    studies = ([cell(name, users=100, seed=seed) for name in "abcde"] for seed in range(100))
    assert sum(answer(*cells).most_accurate.decided for cells in studies) <= 5


def test_prompts_that_are_too_far_behind_seldom_pass_as_close():
    def worse(ranking, positive, user):  # each loses 6% of its users, so it is 0.06 behind
        others = [number for number in ranking if number != positive]
        return (
            [*others, positive] if ranking[0] * 10 + ranking[1] in unlucky else [positive, *others]
        )

    unlucky = {12, 23, 34, 45, 56}  # 5 of the 90 ways to start a random ranking
    wrong = 0
    for seed in range(60):
        best = cell("baseline", seed=seed, edit=lambda r, p, u: sorted(r, key=p.__ne__), cost=1)
        rivals = [cell(name, seed=seed, skill=0, edit=worse) for name in "abcdefgh"]
        wrong += answer(best, *rivals).cheapest.option.prompt != "baseline"
    assert wrong <= 3


def test_nothing_is_recommended_when_nothing_beats_chance():
    found = answer(*(cell(name, skill=0) for name in ("baseline", "a", "b")))
    assert (found.beats_chance, found.picks) == (False, [])


def test_an_unknown_price_is_never_the_cheapest():
    found = answer(cell("baseline", "priced", skill=3), cell("baseline", "unpriced", cost=None))
    assert (found.cheapest.option.model, found.cheapest.decided) == ("priced", False)
    assert "The cost of 1 of the 2 options is unknown" in found.cheapest.reason
    assert answer(cell("baseline", cost=None), cell("new", cost=None)).cheapest.option is None


def test_a_prompt_that_ran_only_on_the_easy_dataset_does_not_win():
    whole = [
        cell(prompt, dataset=dataset, skill=skill + gain)
        for prompt, gain in [("baseline", 0), ("better", 0.5)]
        for dataset, skill in [("easy", 3), ("hard", 0.3)]
    ]
    found = answer(*whole, cell("lucky", dataset="easy", skill=3))
    assert found.most_accurate.option.prompt == "better"
    assert "lucky on m" in found.caveats[0]


def test_the_frontier_holds_what_nothing_cheaper_beats():
    found = answer(
        *(
            cell(name, skill=skill, cost=cost)
            for name, skill, cost in [("a", 1, 0), ("b", 0.5, 1), ("c", 3, 2), ("d", 2, 3)]
        )
    )
    assert [option.prompt for option in frontier(found.options)] == ["a", "c"]
    assert found.chance == pytest.approx(0.213, abs=0.0005)


def test_the_first_metric_chooses():
    def alternating(ranking, positive, user):  # first for most users, and otherwise last
        others = [number for number in ranking if number != positive]
        return [positive, *others] if user % 4 else [*others, positive]

    cells = cell("baseline", edit=alternating), cell("steady", edit=placed([3] * 200))
    assert answer(*cells, metrics=["mrr", "hit@5"]).most_accurate.option.prompt == "baseline"
    assert answer(*cells, metrics=["hit@5", "mrr"]).most_accurate.option.prompt == "steady"


def test_a_metric_of_ones_own_decides_alike_in_any_unit():
    def in_unit(size):
        cells = [
            [
                replace(row, scores={"revenue": size * row.scores["revenue"]})
                for row in logged(prompt, users=150, skill=skill, cost=cost)
            ]
            for prompt, skill, cost in [("baseline", 1, 0.001), ("dear", 1.3, 0.01)]
        ]
        return answer(*cells, each={"chance": {"revenue": size * 55}})

    dollars, cents = in_unit(1), in_unit(100)
    low, high = dollars.options[0].interval
    assert 1 < low < dollars.options[0].score < high
    assert (dollars.beats_chance, dollars.chance) == (True, 55)
    assert dollars.margin == pytest.approx(0.05 * dollars.options[0].score, rel=0.05)
    assert cents.margin == pytest.approx(100 * dollars.margin)
    assert [(p.option.prompt, p.decided) for p in cents.picks] == [
        (p.option.prompt, p.decided) for p in dollars.picks
    ]


def test_copies_of_a_dataset_add_no_evidence():
    cells = cell("baseline", users=60), cell("new", users=60, skill=1, cost=0.01)
    copies = [[replace(row, dataset=name) for row in rows] for rows in cells for name in "wxyz"]
    once, four_times = answer(*cells), answer(*copies)
    assert not once.most_accurate.decided
    assert [pick.reason for pick in four_times.picks] == [pick.reason for pick in once.picks]
    assert four_times.options[0].interval == pytest.approx(once.options[0].interval)


def test_a_lead_that_rests_on_a_few_users_in_many_datasets_is_not_shown():
    def ranked(prompt, dataset, ranks):
        return cell(prompt, dataset=dataset, users=len(ranks), edit=placed(ranks))

    cells = [ranked("baseline", "big", [1] * 20), ranked("new", "big", [2] * 20)]
    for name in "abcdefghij":
        cells += [ranked("baseline", name, [9]), ranked("new", name, [1])]
    best = answer(*cells).most_accurate
    assert (best.option.prompt, best.decided) == ("new", False)


@pytest.mark.parametrize("metric", ["ndcg@10", "hit@10"])
def test_random_rankings_of_logged_requests_seldom_beat_chance(metric):
    runs = (logged("baseline", users=15, skill=0, seed=n, metrics=[metric]) for n in range(100))
    assert sum(answer(rows).beats_chance for rows in runs) <= 8
    assert answer(logged("baseline", users=60, skill=2, metrics=[metric])).beats_chance


def test_an_option_that_ranks_nothing_is_not_recommended_for_its_fallback():
    found = report(cell("baseline"), cell("broken", skill=3, ranked=0, cost=0.0001)).answer
    assert [(pick.option.prompt, pick.decided) for pick in found.picks] == [("broken", False)] * 2
    assert found.most_accurate.title == "Highest score"
    assert "ranks nothing on 100% of the problems" in found.cheapest.reason
