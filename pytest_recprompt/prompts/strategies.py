"""Strategies that rank with many calls. They use only the chat's public methods.

Their text and the order in which they show items are part of cassette keys, so neither may change.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from itertools import zip_longest

from pytest_recprompt.data.problem import Item, ItemId
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.chat import Chat
from pytest_recprompt.prompts.prompt import Prompt, check_prompt, prompt, with_options_of

_PAIRWISE_PLACES = 10

_Score = tuple[float, ...]


def sliding_window(base: Prompt, size: int = 20, step: int = 10) -> Prompt:
    """Return a prompt that runs `base` on `size` candidates at a time, from the list's end.

    The window moves `step` places towards the start each time, and carries its best along.

        windowed = sliding_window(baseline, size=20, step=10)
    """
    check_prompt(base)
    if type(size) is not int or type(step) is not int or not 0 < step < size:
        raise RecpromptError(
            "sliding_window needs whole numbers with 0 < step < size, so that its windows "
            f"overlap, not size={size!r} and step={step!r}."
        )

    def slide(chat: Chat) -> list[ItemId]:
        items, seen = list(chat.problem.candidates), set[ItemId]()
        for start in [*range(len(items) - size, 0, -step), 0]:
            window = items[start : start + size]
            places = _places(base, chat.fork(), window)
            window = sorted(
                _in_random_order(chat, window), key=lambda item: places.get(item["id"], size)
            )
            items[start : start + size] = window
            seen.update(places)
        return [item["id"] for item in items if item["id"] in seen]

    return with_options_of(base, f"sliding_window_{base.name}", slide)


def shuffled(base: Prompt, times: int = 5) -> Prompt:
    """Return a prompt that runs `base` on several random orders, and takes a Borda count.

    For example, `shuffled(baseline, times=3)` makes three calls for each problem.
    """
    check_prompt(base)
    if type(times) is not int or times < 1:
        raise RecpromptError(f"shuffled needs a whole number of times from 1, not {times!r}.")

    def vote(chat: Chat) -> list[ItemId]:
        items, points = chat.problem.candidates, dict[ItemId, float]()
        orders = [_in_random_order(chat, items, seed) for seed in range(1, times + 1)]
        for places in chat.map(lambda fork, order: _places(base, fork, order), orders):
            unranked = (len(places) + len(items) - 1) / 2  # the mean of the places that are left
            for id, place in places.items():
                points[id] = points.get(id, 0) + unranked - place
        return _best_first(chat, {id: (total,) for id, total in points.items()})

    return with_options_of(base, f"shuffled_{base.name}", vote)


@prompt
def pointwise(chat: Chat) -> list[ItemId]:
    """Ask about each candidate alone, and rank by the probability of "Yes" against "No"."""
    question = f"Answer Yes or No. Would this user like the following {chat.problem.item}?"
    chat = _with_history_only(chat)

    def score(fork: Chat, item: Item) -> tuple[ItemId, _Score]:
        # The candidate comes last, so that a server can reuse its reading of the rest.
        text = f"{question}\n{fork.phrases.describe(item)}"
        return item["id"], _preference(fork, text, "Yes", "No")

    return _best_first(chat, dict(chat.map(score, chat.problem.candidates)))


@prompt
def pairwise(chat: Chat) -> list[ItemId]:
    """Fill each of the first ten places by a knockout, asking about each pair in both orders."""
    question = f"Answer A or B. Which {chat.problem.item} would this user like more?"
    chat = _with_history_only(chat)
    winners: dict[tuple[ItemId, ItemId], Item] = {}  # so later knockouts need log n new matches

    def first_wins(fork: Chat, pair: tuple[Item, Item]) -> _Score:
        a, b = map(fork.phrases.describe, pair)
        return _preference(fork, f"{question}\nA: {a}\nB: {b}", "A", "B")

    def match(fork: Chat, pair: tuple[Item | None, Item | None]) -> Item | None:
        a, b = pair
        if not (a and b):
            return a or b
        if (key := (a["id"], b["id"])) not in winners:
            for_a, for_b = fork.map(first_wins, [(a, b), (b, a)])
            winners[key] = a if for_a >= for_b else b
        return winners[key]

    draw, top = _in_random_order(chat, chat.problem.candidates), list[ItemId]()
    for _ in draw[:_PAIRWISE_PLACES]:
        left = [None if item["id"] in top else item for item in draw]
        while len(left) > 1:
            left = chat.map(match, zip_longest(left[::2], left[1::2]))
        top += [item["id"] for item in left if item]
    return top


def _preference(fork: Chat, text: str, first: str, second: str) -> _Score:
    """Return the first option's probability, and its log odds for where that rounds to 0 or 1."""
    probabilities = fork.choose(text, [first, second])
    return probabilities[first], probabilities.log_odds(first)


def _places(base: Prompt, fork: Chat, items: list[Item]) -> dict[ItemId, int]:
    """Return the place, from 0, of each of these items that the prompt ranks."""
    fork.show(candidates=items)
    ids, shown = base(fork), {str(item["id"]): item["id"] for item in items}
    ranked = dict.fromkeys(map(str, fork.rank() if ids is None else ids))
    return {id: place for place, id in enumerate(shown[text] for text in ranked if text in shown)}


def _in_random_order(chat: Chat, items: Iterable[Item], seed: int = 0) -> list[Item]:
    """Return the items in a random order that depends only on their ids and the problem's."""
    return sorted(
        items,
        key=lambda item: hashlib.sha256(
            json.dumps([chat.problem.id, seed, item["id"]]).encode()
        ).digest(),
    )


def _best_first(chat: Chat, scores: Mapping[ItemId, _Score]) -> list[ItemId]:
    """Return the ids that have a score, the highest first, with ties in a random order."""
    ids = (item["id"] for item in _in_random_order(chat, chat.problem.candidates))
    return sorted((id for id in ids if id in scores), key=lambda id: scores[id], reverse=True)


def _with_history_only(chat: Chat) -> Chat:
    """Return a fork whose opening has the history and any context, and no candidate."""
    fork, context = chat.fork(), chat.problem.context
    fork.system = f"You recommend {chat.problem.item}s."
    fork.opening = f"A user's history, oldest first:\n{chat.phrases.user_item_history}"
    if context is not None:
        fork.opening += f"\nThe request: {json.dumps(context, ensure_ascii=False, sort_keys=True)}"
    return fork
