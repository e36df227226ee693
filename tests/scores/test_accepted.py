"""Accepting scores, and the file that holds them."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from simulated_scores import by_cell, gate, row

from pytest_recprompt.analysis.gates.verdicts import judge_gate
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.scores.accepted import AcceptedCell, accept, read_accepted, write_accepted
from pytest_recprompt.scores.results import CellId, CellResult, score_of
from pytest_recprompt.study.storage import read_results, read_run

CELL = CellId("new", "m", "d")
FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format_{number}") for number in (1, 2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s" / "accepted.json"


def store(path, rows, left_out=(), shared=0.0):
    cells = {cell: (CellResult(own, shared), left_out) for cell, own in by_cell(rows).items()}
    return accept(path, cells, 3)


def ids(numbers):
    return [f"u{number:03}" for number in numbers]


def test_format_2_keeps_all_that_gates_need(path):
    rows = [
        row(
            number,
            rank,
            user="ann",
            user_type="heavy",
            repeat=repeat,
            grades=grades,
            segments={"country": "JP"},
            scores={"recall@5": 0.5, "brands": 1 / 3},
        )
        for number, rank, grades in [(1, 2, ((2, 3), (7, 1), (None, 2))), (2, None, ((None, 1),))]
        for repeat in (1, 2)
    ]
    assert store(path, rows[::-1]) == {}
    assert json.loads(path.read_bytes())["format"] == 2
    cell = read_accepted(path)[CELL]
    for before, after in zip(rows, cell.result(3).rows, strict=True):
        for name in ("id", "user", "user_type", "repeat", "grades", "segments", "rank", "cost"):
            assert getattr(before, name) == getattr(after, name)
        for metric in ("brands", "map", "ndcg@10"):
            assert score_of(before, metric, 3) == score_of(after, metric, 3)
    expected = {"users": 1, "problems": 2, "Recall@5": 0.1667, "brands": 0.3333}
    assert cell.summary.items() >= expected.items()
    # run.json holds cells in this way.
    assert msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(cell))), AcceptedCell) == cell


def test_scores_of_format_1_accepted_again_are_the_same_scores(path):
    before = read_accepted(FORMAT_1 / "accepted.json")
    accept(path, {name: (cell.result(3), ()) for name, cell in before.items()}, 3)
    assert read_accepted(path) == before


def test_the_latency_and_the_top_of_the_ranking_are_kept(path):
    store(path, [row(1, latency=1.5, ranking=list(range(30, 0, -1)))])
    (kept,) = read_accepted(path)[CELL].users
    assert (kept.latency, kept.top) == (1.5, tuple(range(30, 20, -1)))


def reworded(message):
    """Return an earlier release's message in today's words, with the same figures."""
    message = re.sub(r"where \+(\S+) is allowed", r"with a margin of \1", message)
    message = re.sub(r"where \+(\S+) are allowed", r"with a margin of \1 points", message)
    return message.replace("by more than", "beyond the margin of")


def test_a_run_of_format_1_has_the_verdicts_that_it_had():
    run, results = (
        read_run(FORMAT_1 / "run.json"),
        by_cell(read_results(FORMAT_1 / "results.jsonl")),
    )
    verdicts = {one.id.split("::")[1]: judge_gate(one, run, results) for one in run.gates}
    before = json.loads((FORMAT_1 / "verdicts.json").read_bytes())
    assert verdicts.keys() == before.keys()
    for name, (verdict, message) in before.items():
        assert verdicts[name].verdict == verdict
        # That release let an interval pass 1, which no difference in nDCG can.
        assert verdicts[name].message.startswith(reworded(message).replace("+1.088", "+1.000"))
    assert run.gates[0].accepted[0] in read_accepted(FORMAT_1 / "accepted.json").values()


def test_a_run_of_format_2_has_the_verdicts_that_it_had():
    run = read_run(FORMAT_2 / "run.json")
    results = by_cell(read_results(FORMAT_2 / "results.jsonl"))
    before = json.loads((FORMAT_2 / "report.json").read_bytes())["gates"]
    now = [judge_gate(one, run, results) for one in run.gates]
    assert [(one.id, one.verdict, one.message.splitlines()[0]) for one in now] == [
        (one["id"], one["verdict"], reworded(one["message"]).splitlines()[0]) for one in before
    ]


def test_accepted_scores_of_format_2_are_written_back_as_they_were(path):
    write_accepted(path, read_accepted(FORMAT_2 / "accepted.json").values())
    assert path.read_text() == (FORMAT_2 / "accepted.json").read_text()


def test_cells_of_format_1_stay_as_they_were_beside_one_of_format_2(tmp_path):
    path = Path(shutil.copy(FORMAT_1 / "accepted.json", tmp_path))
    before, lines = read_accepted(path), path.read_text().splitlines()
    store(path, [row(1, prompt="a", user="ann")])
    assert read_accepted(path).items() > before.items()
    assert path.read_text().splitlines()[-len(lines) + 1 :] == lines[1:]


def test_problems_that_users_left_out_are_kept_while_the_cell_is_unchanged(path):
    rows = [row(number, 1 + number % 5) for number in range(20)]
    store(path, rows, shared=0.5)
    before = path.read_bytes()
    assert store(path, rows[:2], ids(range(2, 20)), shared=0.1) == {}
    assert path.read_bytes() == before


def test_removed_problems_are_dropped_and_added_ones_are_stored(path):
    store(path, [row(number) for number in range(6)])
    assert store(path, [row(0), row(9)], ids([1, 2, 8])) == {}
    assert [one.user for one in read_accepted(path)[CELL].users] == ids([0, 1, 2, 9])


@pytest.mark.parametrize(
    "rows",
    [
        [row(0, calls="other")],
        [row(0, 2)],
        [row(0, grades=((1, 1), (5, 1)))],
        [row(0, problem="edited")],
        [row(0, cost=0.5)],
        [row(0, scores={"brands": 0.2})],
        [row(0), row(0, repeat=2)],
        [row(7)],
    ],
    ids=["calls", "rank", "grades", "edit", "price", "metric", "repeats", "no overlap"],
)
def test_a_changed_cell_is_refused_rather_than_shrunk(path, rows):
    store(path, [row(number, scores={"brands": 0.1}) for number in range(3)])
    before = read_accepted(path)[CELL]
    refused = store(path, [*rows, row(0, model="other")], ids([1, 2]))
    assert list(refused) == [CELL]
    assert refused[CELL].startswith("users= leaves out 2 accepted problems")
    assert refused[CELL].endswith("Accept it in a run without users=.")
    assert read_accepted(path)[CELL] == before
    assert CELL._replace(model="other") in read_accepted(path)


def test_a_changed_cell_is_accepted_when_no_accepted_problem_is_left_out(path):
    store(path, [row(0)], ids([1]))
    assert store(path, [row(0, 5)], ids([1])) == {}
    assert read_accepted(path)[CELL].users[0].rank == 5


def test_kept_rows_that_lack_a_new_metric_do_not_pass_its_gate(path):
    store(path, [row(number) for number in range(3)])
    rows = [row(number, scores={"brands": 0.1}) for number in range(3)]
    assert store(path, rows[:1], ids([1, 2])) == {}
    assert "brands" not in read_accepted(path)[CELL].summary
    assert "cannot be judged" in gate(rows, accepted=read_accepted(path), metric="brands").message


def test_nothing_to_accept_writes_no_file(path):
    assert accept(path, {}, 3) == {}
    assert list(accept(path, {CELL: (CellResult([]), ())}, 3)) == [CELL]
    assert not path.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '{"format":1,"cells":[\r\n<<<<<<< HEAD\r\n=======\r\n>>>>>>> main\r\n]}',
            "merge conflict, at line 2.*git checkout --ours.*--recprompt-accept",
        ),
        ('{"format":3}', "format 3 is newer"),
        ('{"format":2,"cells":[', "it is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_left_alone(tmp_path, text, message):
    (path := tmp_path / "accepted.json").write_bytes(text.encode())
    with pytest.raises(RecpromptError, match=message):
        store(path, [row(0)])
    assert path.read_bytes() == text.encode()


def test_a_user_named_like_a_conflict_marker_is_no_conflict(path):
    store(path, [row(0, user="\n<<<<<<< HEAD")])
    assert read_accepted(path)[CELL].users[0].user == "\n<<<<<<< HEAD"
