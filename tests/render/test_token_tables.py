"""The tables of input tokens. All results are simulated."""

from simulated_grid import cell, report

from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.costs import token_tables


def rows_of(*cells):
    return {
        table.name: [
            {name: one.text + one.after for name, one in zip(table.header, row, strict=True)}
            for row in table.rows
        ]
        for table in token_tables(Grid(report(*cells)))
    }


def test_a_dataset_without_user_types_is_kept():
    typed = cell("baseline", dataset="typed", users=4, input_tokens=100)
    plain = cell("baseline", dataset="plain", users=4, input_tokens=300, user_type=None)
    rows = rows_of(typed, plain)["tokens-baseline"]
    assert [(row["dataset"], row["light mean"], row["all mean"]) for row in rows] == [
        ("typed", "100.0", "100.0"),
        ("plain", "-", "300.0"),
        ("all", "100.0", "200.0"),
    ]


def retried(**fields):
    def edit(ranking, positive, user):
        return {} if user else {"attempts": 5, "input_tokens": 500, **fields}

    return rows_of(cell("baseline", users=4, input_tokens=100, edit=edit))


def test_retries_are_counted_apart_from_the_prompts_own_length():
    made = retried(retry_tokens=400)
    [row] = made["tokens-baseline"]
    assert (row["all max"], row["all mean"], row["retries"]) == ("100", "100.0", "100.0")
    assert made["tokens"][0]["m"] == "100.0 + 100.0"


def test_older_rows_with_retries_leave_the_prompts_own_length_unknown():
    [row] = retried()["tokens-baseline"]
    assert (row["all mean"], row["heavy mean"], row["retries"]) == ("unknown", "100.0", "unknown")
