"""Sampling problems from a log by the paper's protocol."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.cleaning import clean, shorten
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.cells import define_cells
from pytest_recprompt.prepare.sampling.interactions import Log, load_interactions, load_reviews
from pytest_recprompt.prepare.sampling.items import describe_items, load_items
from pytest_recprompt.prepare.sampling.negatives import Negatives, find_offers
from pytest_recprompt.prepare.sampling.protocol import LIKED, Protocol
from pytest_recprompt.prepare.sampling.times import TimeSpelling
from pytest_recprompt.prepare.sampling.users import (
    choose_users,
    count_popularity,
    find_eligible,
    find_positives,
)
from pytest_recprompt.prepare.source import Source


@dataclass(frozen=True)
class Sample:
    protocol: Protocol
    """The settings, with the lowest rating that was applied."""
    log: Log
    excluded: dict[str, int]
    """Users left out, by the filter that removed them."""
    eligible: dict[str, int]
    problems: list[dict[str, Any]]

    @property
    def settings(self) -> dict[str, Any]:
        settings = asdict(self.protocol)
        if not self.protocol.no_future:  # so that the default sample's header keeps its bytes
            del settings["no_future"]
        return settings


@dataclass(frozen=True)
class _Draw:
    """A problem whose items are numbers, before their text is loaded."""

    user: str
    user_type: str
    history: list[tuple[int, float | None]]
    candidates: list[int]
    """The positive first."""


def sample(work: Workspace, source: Source, protocol: Protocol, spelling: TimeSpelling) -> Sample:
    define_cells(work.db)
    protocol.define_draws(work.db)
    load_items(work, source)
    log = load_interactions(work, source, spelling)
    protocol = replace(protocol, min_rating=_min_rating(work, source, log, protocol.min_rating))
    find_positives(work)
    count_popularity(work, protocol)
    excluded = find_eligible(work, protocol) | find_offers(work, source, protocol)
    eligible = choose_users(work, protocol)
    draws = _draw_problems(work, source, protocol)
    problems = _describe(work, source, log, protocol, draws) if draws else []
    return Sample(protocol, log, excluded, eligible, problems)


def _min_rating(work: Workspace, source: Source, log: Log, asked: float | None) -> float:
    if not log.ratings:
        if asked:
            raise RecpromptError(f"{source.log.table.file}: there are no ratings for --min-rating.")
        return 0.0
    if asked is not None:
        return asked
    # A few stray ratings, such as -1 or 99 for none, do not decide the scale.
    total = sum(log.ratings.values())
    strays = max(1, total // 100) if total >= 20 else 0
    outside = sum(rows for rating, rows in log.ratings.items() if not 0 <= rating <= 5)
    above_three = sum(rows for rating, rows in log.ratings.items() if 3 < rating <= 5)
    low, high = min(log.ratings), max(log.ratings)
    if source.five_stars or outside <= strays < above_three:
        if outside:
            work.notes.append(f"ratings are taken as out of five, but run from {low:g} to {high:g}")
        return LIKED
    work.notes.append(
        f"ratings run from {low:g} to {high:g}, so a positive may have any (--min-rating)"
    )
    return 0.0


def _draw_problems(work: Workspace, source: Source, protocol: Protocol) -> list[_Draw]:
    work.begin("Drawing problems")
    negatives = Negatives(work, source, protocol)
    users = work.db.execute("""
        SELECT user, user_type, pool, time, title_hash, met FROM chosen JOIN (
            SELECT user, list((item, rating) ORDER BY time, tie_break(user, id)) AS met FROM (
                SELECT user, item, time, max(rating) AS rating FROM interactions
                SEMI JOIN (FROM met SEMI JOIN chosen USING (user)) USING (user, item, time)
                GROUP BY ALL
            ) JOIN items USING (item) GROUP BY user
        ) USING (user) ORDER BY user_type != 'light', place
    """).fetchall()
    fewest, most = protocol.light
    draws = []
    for user, user_type, pool, time, title_hash, met in users:
        candidates = [met[-1][0], *negatives.draw(user, pool, time, title_hash, dict(met))]
        size = len(met)
        if user_type == "light" and size > most:
            size = fewest + protocol.draw("cut", user) % (most - fewest + 1)
        draws.append(_Draw(user, user_type, met[-size:-1][-protocol.history :], candidates))
    return draws


def _popularity(work: Workspace, draws: list[_Draw]) -> dict[tuple[str, int], int]:
    """Return each candidate's popularity at the time of the positive, by user and item."""
    query = """
        SELECT (user, candidate), users
        FROM (SELECT unnest($users) AS user, unnest($items) AS candidate)
        JOIN (SELECT user, time FROM chosen) USING (user)
        ASOF JOIN (FROM popularity SEMI JOIN drawn USING (item))
            ON candidate = item AND time > since"""
    users = [draw.user for draw in draws for _ in draw.candidates]
    items = [item for draw in draws for item in draw.candidates]
    return dict(work.db.execute(query, {"users": users, "items": items}).fetchall())


def _describe(
    work: Workspace, source: Source, log: Log, protocol: Protocol, draws: list[_Draw]
) -> list[dict[str, Any]]:
    drawn = {item for draw in draws for item in (*dict(draw.history), *draw.candidates)}
    items = describe_items(work, source, drawn, protocol.max_chars)
    popularity = _popularity(work, draws)
    reviews = load_reviews(work, source, log) if "review" in source.log.columns else {}

    def met(user: str, item: int, rating: float | None) -> dict[str, Any]:
        shown: dict[str, Any] = items[item] | ({} if rating is None else {"rating": rating})
        if reviews:
            shown["review"] = shorten(clean(reviews[user, item]), protocol.max_chars)
        return shown

    def problem(draw: _Draw) -> dict[str, Any]:
        order = {n: protocol.draw("order", draw.user, items[n]["id"]) for n in draw.candidates}
        return {
            "user": draw.user,
            "user_type": draw.user_type,
            "history": [met(draw.user, item, rating) for item, rating in draw.history],
            "candidates": [
                items[item] | {"popularity": popularity.get((draw.user, item), 0)}
                for item in sorted(order, key=order.__getitem__)
            ],
            "positive": items[draw.candidates[0]]["id"],
        }

    return [problem(draw) for draw in draws]
