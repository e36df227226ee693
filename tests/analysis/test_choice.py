"""Which prompt and model a report recommends. All results are simulated."""

import pytest
from msgspec.structs import replace
from simulated_grid import cell, report

from pytest_recprompt.render.figures.frontier import frontier


def answer(*cells):
    return report(*cells).answer


def at_rank(row, rank, **fields):
    return replace(row, rank=rank, ndcg=float(rank == 1), hit=float(rank == 1), **fields)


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
    assert "cannot tell it from baseline" in found.most_accurate.reason
    assert "Cannot tell for baseline" in found.cheapest.reason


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
    assert "The cost of 1 of the 2 is unknown" in found.cheapest.reason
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
