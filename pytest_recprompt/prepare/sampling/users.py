"""Finding each user's positive, filtering the users, and sampling them."""

from pytest_recprompt.prepare.raw.workspace import Workspace
from pytest_recprompt.prepare.sampling.protocol import USER_TYPES, Protocol


def find_positives(work: Workspace) -> None:
    """Make `latest(user, size, time, item, rating)`."""
    work.begin("Finding each user's latest item")
    work.db.execute("""
        CREATE TABLE latest AS
        SELECT user, max(size) AS size, max(time) AS time, arg_max(item, tie) AS item,
            nullif(max((tie, coalesce(rating, '-inf')))[2], '-inf') AS rating
        FROM (
            SELECT *, tie_break(user, id) AS tie FROM interactions
            JOIN (SELECT user, count(*) AS size, max(time) AS time FROM met GROUP BY user)
            USING (user, time) JOIN items USING (item)
        ) GROUP BY user
    """)


def count_popularity(work: Workspace, protocol: Protocol) -> None:
    """Make `popularity(item, since, users)`. A count holds for positives later than `since`."""
    # Counted over all time, users' latest items would give the positives away.
    counts = """
        SELECT item, '-inf'::DOUBLE AS since, sum(users)::BIGINT AS users FROM (
            SELECT item, 1 AS users FROM met UNION ALL SELECT item, -1 FROM latest
        ) GROUP BY item"""
    if protocol.no_future:
        work.db.execute("""
            CREATE TABLE first_met AS
            SELECT item, min(time) AS since FROM interactions GROUP BY user, item
        """)
        counts = """
            SELECT item, since, (sum(count(*)) OVER (PARTITION BY item ORDER BY since))::BIGINT
            FROM first_met GROUP BY item, since"""
    work.db.execute(f"CREATE TABLE popularity(item, since, users) AS {counts}")


def find_eligible(work: Workspace, protocol: Protocol) -> dict[str, int]:
    """Make `eligible`, the rows of `latest` with a user type, and count the others by cause."""
    (fewest, most), (heavy, heaviest) = protocol.light, protocol.heavy
    between = f"have {most + 1} to {heavy - 1} items, between light and heavy"
    filters = {f"have fewer than {fewest} items (--light)": f"size < {fewest}"}
    if not protocol.cut_light:
        filters[f"{between} (--cut-light makes them light)"] = f"size > {most} AND size < {heavy}"
    if heaviest:
        filters[f"have more than {heaviest} items (--heavy)"] = f"size > {heaviest}"
    if lowest := protocol.min_rating:
        filters[f"rated their latest item below {lowest:g} (--min-rating)"] = f"rating < {lowest}"
        filters["did not rate their latest item (--min-rating 0 takes them)"] = "rating IS NULL"
    cases = " ".join(f"WHEN {test} THEN {number}" for number, test in enumerate(filters.values()))
    light, other = USER_TYPES
    work.db.execute(f"""
        CREATE VIEW filtered AS SELECT *, CASE {cases} END AS cause FROM latest;
        CREATE TABLE eligible AS
        SELECT user, size, time, item, if(size < {heavy}, '{light}', '{other}') AS user_type
        FROM filtered WHERE cause IS NULL
    """)
    found = dict(work.db.execute("SELECT cause, count(*) FROM filtered GROUP BY cause").fetchall())
    return {cause: found[number] for number, cause in enumerate(filters) if number in found}


def choose_users(work: Workspace, protocol: Protocol) -> dict[str, int]:
    """Make `chosen`, and count those of each type that it was drawn from."""
    work.db.execute(f"""
        CREATE TABLE chosen AS
        SELECT *, row_number() OVER (PARTITION BY user_type ORDER BY user_draw(user)) AS place
        FROM eligible QUALIFY place <= {protocol.users}
    """)
    found = work.db.execute("SELECT user_type, count(*) FROM eligible GROUP BY ALL").fetchall()
    return dict.fromkeys(USER_TYPES, 0) | dict(found)
