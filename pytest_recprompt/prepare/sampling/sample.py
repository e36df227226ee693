"""Sample users from a log by the paper's protocol, and make a problem of each one's latest item."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prepare.catalogue import describe_items, load_items, with_feedback
from pytest_recprompt.prepare.logs import RawLog
from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.interactions import (
    InteractionSummary,
    load_interactions,
    load_reviews,
)
from pytest_recprompt.prepare.sampling.negatives import Negatives, find_offers
from pytest_recprompt.prepare.settings import LIKED, USER_TYPES, SampleSettings


@dataclass(frozen=True)
class UserSample:
    settings: Mapping[str, Any]
    """The header records these, with the lowest rating that was applied."""
    summary: InteractionSummary
    excluded: dict[str, int]
    """How many users each filter left out."""
    eligible: dict[str, int]
    problems: list[dict[str, Any]]


@dataclass(frozen=True)
class _Draw:
    """A problem whose items are numbers, before their text is loaded."""

    user: str
    user_type: str
    history: list[tuple[int, float | None]]
    candidates: list[int]
    """The positive comes first."""


def sample_users(work: Workspace, log: RawLog, settings: SampleSettings) -> UserSample:
    settings.define_draws(work.db)
    load_items(work, log)
    summary = load_interactions(work, log)
    settings = replace(settings, min_rating=_min_rating(work, log, summary, settings.min_rating))
    _find_positives(work)
    _count_popularity(work, settings)
    excluded = _find_eligible(work, settings) | find_offers(work, log, settings)
    eligible = _choose_by_type(work, settings)
    draws = _draw_problems(work, log, settings)
    problems = _as_problems(work, log, settings, draws) if draws else []
    header = asdict(settings)
    del header["position_bias"], header["examination"]
    if not settings.no_future:  # so that the default sample's header keeps its bytes
        del header["no_future"]
    return UserSample(header, summary, excluded, eligible, problems)


def _min_rating(
    work: Workspace, log: RawLog, summary: InteractionSummary, asked: float | None
) -> float:
    """Return the lowest rating that a positive may have. 0 lets it have any."""
    if not summary.ratings:
        if asked:
            raise RecpromptError(f"{log.file}: there are no ratings for --min-rating.")
        return 0.0
    if asked is not None:
        return asked
    # A few stray ratings, such as -1 or 99 for none, do not decide the scale.
    total = sum(summary.ratings.values())
    strays = max(1, total // 100) if total >= 20 else 0
    outside = sum(rows for rating, rows in summary.ratings.items() if not 0 <= rating <= 5)
    above_three = sum(rows for rating, rows in summary.ratings.items() if 3 < rating <= 5)
    low, high = min(summary.ratings), max(summary.ratings)
    if log.five_stars or outside <= strays < above_three:
        if outside:
            work.notes.append(f"ratings are taken as out of five, but run from {low:g} to {high:g}")
        return LIKED
    work.notes.append(
        f"ratings run from {low:g} to {high:g}, so a positive may have any (--min-rating)"
    )
    return 0.0


def _find_positives(work: Workspace) -> None:
    """Make the table `latest(user, size, time, item, rating)` of each user's latest item."""
    work.begin("Finding each user's latest item")
    work.db.execute("""
        CREATE TABLE latest AS
        SELECT user, max(size) AS size, max(time) AS time, arg_max(item, tie) AS item,
            nullif(max((tie, coalesce(rating, '-inf')))[2], '-inf') AS rating
        FROM (
            SELECT *, tie_break(user, id) AS tie FROM interactions
            JOIN (SELECT user, count(*) AS size, max(time) AS time FROM user_items GROUP BY user)
            USING (user, time) JOIN items USING (item)
        ) GROUP BY user
    """)


def _count_popularity(work: Workspace, settings: SampleSettings) -> None:
    """Make the table `popularity(item, since, users)`. A row counts for positives after `since`."""
    # Counted over all time, users' latest items would give the positives away.
    counts = """
        SELECT item, '-inf'::DOUBLE AS since, sum(users)::BIGINT AS users FROM (
            SELECT item, 1 AS users FROM user_items UNION ALL SELECT item, -1 FROM latest
        ) GROUP BY item"""
    if settings.no_future:
        work.db.execute("""
            CREATE TABLE first_interactions AS
            SELECT item, min(time) AS since FROM interactions GROUP BY user, item
        """)
        counts = """
            SELECT item, since, (sum(count(*)) OVER (PARTITION BY item ORDER BY since))::BIGINT
            FROM first_interactions GROUP BY item, since"""
    work.db.execute(f"CREATE TABLE popularity(item, since, users) AS {counts}")


def _find_eligible(work: Workspace, settings: SampleSettings) -> dict[str, int]:
    """Make the table `eligible` of the users who have a type, and count the others by cause."""
    (fewest, most), (heavy, heaviest) = settings.light, settings.heavy
    between = f"have {most + 1} to {heavy - 1} items, between light and heavy"
    filters = {f"have fewer than {fewest} items (--light)": f"size < {fewest}"}
    if not settings.cut_light:
        filters[f"{between} (--cut-light makes them light)"] = f"size > {most} AND size < {heavy}"
    if heaviest:
        filters[f"have more than {heaviest} items (--heavy)"] = f"size > {heaviest}"
    if lowest := settings.min_rating:
        filters[f"rated their latest item below {lowest:g} (--min-rating)"] = f"rating < {lowest}"
        filters["did not rate their latest item (--min-rating 0 takes them)"] = "rating IS NULL"
    cases = " ".join(f"WHEN {test} THEN {number}" for number, test in enumerate(filters.values()))
    light_type, heavy_type = USER_TYPES
    work.db.execute(f"""
        CREATE VIEW filtered AS SELECT *, CASE {cases} END AS cause FROM latest;
        CREATE TABLE eligible AS
        SELECT user, size, time, item,
            if(size < {heavy}, '{light_type}', '{heavy_type}') AS user_type
        FROM filtered WHERE cause IS NULL
    """)
    found = dict(work.rows("SELECT cause, count(*) FROM filtered GROUP BY cause"))
    return {cause: found[number] for number, cause in enumerate(filters) if number in found}


def _choose_by_type(work: Workspace, settings: SampleSettings) -> dict[str, int]:
    """Make the table `chosen` of the sampled users, and count the eligible users of each type."""
    work.db.execute(f"""
        CREATE TABLE chosen AS
        SELECT *, row_number() OVER (PARTITION BY user_type ORDER BY user_draw(user)) AS place
        FROM eligible QUALIFY place <= {settings.users}
    """)
    found = work.rows("SELECT user_type, count(*) FROM eligible GROUP BY ALL")
    return dict.fromkeys(USER_TYPES, 0) | dict(found)


def _draw_problems(work: Workspace, log: RawLog, settings: SampleSettings) -> list[_Draw]:
    work.begin("Drawing problems")
    negatives = Negatives(work, log, settings)
    users = work.rows("""
        SELECT user, user_type, pool, time, title_hash, items FROM chosen JOIN (
            SELECT user, list((item, rating) ORDER BY time, tie_break(user, id)) AS items
            FROM (
                SELECT user, item, time, max(rating) AS rating FROM interactions
                SEMI JOIN (FROM user_items SEMI JOIN chosen USING (user))
                USING (user, item, time) GROUP BY ALL
            ) JOIN items USING (item) GROUP BY user
        ) USING (user) ORDER BY user_type != 'light', place
    """)
    fewest, most = settings.light
    draws = []
    for user, user_type, pool, time, title_hash, items in users:
        candidates = [items[-1][0], *negatives.draw(user, pool, time, title_hash, dict(items))]
        size = len(items)
        if user_type == "light" and size > most:
            size = fewest + settings.draw("cut", user) % (most - fewest + 1)
        draws.append(_Draw(user, user_type, items[-size:-1][-settings.history :], candidates))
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
    return dict(work.rows(query, {"users": users, "items": items}))


def _as_problems(
    work: Workspace, log: RawLog, settings: SampleSettings, draws: list[_Draw]
) -> list[dict[str, Any]]:
    """Return the drawn problems with their items' text, as the lines of a dataset."""
    drawn = {item for draw in draws for item in (*dict(draw.history), *draw.candidates)}
    items = describe_items(work, log, drawn, settings.max_chars)
    popularity = _popularity(work, draws)
    reviews = load_reviews(work, log) if "review" in log.rows.columns else {}

    def problem(draw: _Draw) -> dict[str, Any]:
        order = {n: settings.draw("order", draw.user, items[n]["id"]) for n in draw.candidates}
        return {
            "user": draw.user,
            "user_type": draw.user_type,
            "history": [
                with_feedback(
                    items[item], rating, reviews.get((draw.user, item)), settings.max_chars
                )
                for item, rating in draw.history
            ],
            "candidates": [
                items[item] | {"popularity": popularity.get((draw.user, item), 0)}
                for item in sorted(order, key=order.__getitem__)
            ],
            "positive": items[draw.candidates[0]]["id"],
        }

    return [problem(draw) for draw in draws]
