import json
import re

import numpy as np
import pytest
from project import problem

from pytest_recprompt import Dataset, RecpromptError
from pytest_recprompt.data.dataset import first_users, read_cases, read_dataset, write_dataset
from pytest_recprompt.errors import RecpromptWarning

HEADER = '{"format": 1, "item": "product", "domain": "movie"}'
CANDIDATES = problem(1)["candidates"]


def line(**changes):
    return json.dumps({k: v for k, v in (problem(1) | changes).items() if v is not ...})


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "d.jsonl").write_bytes(text.encode(encoding))
        return read_dataset(tmp_path / "d.jsonl")

    return write_and_read


def test_a_problem(read):
    [case] = read(f"{HEADER}\n{line(context='query', meta={'hidden': 1})}\n")
    assert (case.dataset, case.positive) == ("d", 2)
    assert vars(case.problem) == {
        "user": "u001",
        "user_type": "heavy",
        "history": problem(1)["history"],
        "candidates": CANDIDATES,
        "context": "query",
        "item": "product",
        "domain": "movie",
        "id": "u001",
        "segments": {},
        "relevant": None,
    }


def test_the_header_and_the_user_type_are_optional_and_ids_may_be_numbers(read):
    candidates = [{"id": 7, "title": "a"}, {"id": "007", "title": "b"}]
    [case] = read(line(user=12, user_type=..., candidates=candidates, positive="7"))
    assert (case.problem.user, case.problem.user_type, case.positive) == ("12", None, 1)
    assert (case.problem.item, case.problem.domain) == ("item", "item")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n  \n"])
def test_as_editors_save_it(read, encoding, end):
    odd = json.dumps(problem(2) | {"context": "é\u2028"}, ensure_ascii=False)
    assert read(end.join(["", HEADER, line(), odd]), encoding) == read(
        f"{HEADER}\n{line()}\n{odd}\n"
    )


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Café"),
        ("cp932", "東京で買った新しい電気ケトルです"),
        ("gb18030", "我们在北京买的新电热水壶"),
        ("cp949", "서울에서 산 새로운 전기 주전자입니다"),
        ("big5", "我們在臺北買的新電熱水壺"),
    ],
)
def test_a_code_page_is_read_with_a_warning(read, encoding, words):
    late = json.dumps(problem(2) | {"context": words}, ensure_ascii=False)
    text = f"{line(context='x' * 300_000)}\n{late}"
    with pytest.warns(RecpromptWarning, match=f"not UTF-8.*{words}"):
        assert read(text, encoding) == read(text)


@pytest.mark.parametrize("bad", [0, 1])
def test_a_windows_line_in_utf_8_is_named(tmp_path, bad):
    lines = [json.dumps(problem(n) | {"context": "Café"}, ensure_ascii=False) for n in range(2)]
    saved = (text.encode("cp1252" if n == bad else "utf-8") for n, text in enumerate(lines))
    (tmp_path / "d.jsonl").write_bytes(b"\r\n".join(saved))
    with pytest.raises(RecpromptError, match=f"d.jsonl:{bad + 1}: this is not UTF-8"):
        read_dataset(tmp_path / "d.jsonl")


def test_utf_16_that_is_cut_inside_a_character_is_refused(tmp_path):
    (tmp_path / "d.jsonl").write_bytes(line().encode("utf-16")[:-1])
    with pytest.raises(RecpromptError, match=r"d\.jsonl(:1)?: this is not UTF-16 text"):
        read_dataset(tmp_path / "d.jsonl")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (line()[:-1], "bad JSON at column"),
        (line().replace("4.0", "NaN"), "bad JSON: NaN"),
        (f"[{line()}]", "each line holds one JSON object"),
        (line(positive="c99"), "the positive 'c99' is not the id of a candidate"),
        (line(positive=["c1"]), '"positive" must be text or a whole number'),
        (line(user="u000"), "user 'u000' is repeated from line 2"),
        (line(user=None), '"user" must be text'),
        (line(user_type="Light"), "user type 'Light' is spelt 'light'"),
        (line(candidates=[*CANDIDATES, CANDIDATES[3]]), "candidate 'c3' is repeated"),
        (line(candidates=[]), "a problem has 1 to 1,000 candidates, not 0"),
        (line(candidates=CANDIDATES * 101), "a problem has 1 to 1,000 candidates, not 1,010"),
        (line(id="u000"), "the problem 'u000' is repeated from line 2"),
        (line(id="r1", user="u000"), "user 'u000' has the type 'light' on an earlier line"),
        (line(relevant=["c1"]), 'give "positive" or "relevant", not both'),
        (line(positive=...), 'the problem has no "relevant"'),
        (line(positive=..., relevant="c1"), '"relevant" must be a list of ids, or ids with'),
        (line(positive=..., relevant={"c1": 0.5}), "the grade of 'c1' must be a whole number"),
        (line(positive=..., relevant={"c1": -1}), "the grade of 'c1' must be a whole number"),
        (line(segments=["JP"]), '"segments" must be an object'),
        (line(segments={"a=b": "c"}), "a segment's name cannot be empty or hold '='"),
        (line(segments={"country": ["JP"]}), "the segment 'country' must be text"),
        (line(candidates=["c0", "c1"]), '"candidates" must be a list of objects'),
        (line(candidates=[{"title": "x"}, *CANDIDATES]), 'the "id" of candidate 1 must be'),
        (line(candidates=[{"id": "x"}, *CANDIDATES]), "candidate 'x' has nothing to show"),
        (line(history=[{"ID": 1}]), "an item has the key 'ID'; write 'id'"),
        (line(history=...), 'the problem has no "history"'),
        (line(positives=["c1"]), "unknown key 'positives'"),
        (line()[:-1] + ', "positive": "c2"}', "the key 'positive' appears twice"),
        (HEADER, "a header belongs on the first line"),
        (
            line(context="X").replace('"X"', "[" * 40 + "]" * 40),
            "it is nested deeper than the limit",
        ),
        ("[" * 100_000, "it is nested deeper than the limit"),
        (line(context="x" * 2**24), "the line is over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_refused_with_its_file_line_and_cause(read, bad, cause):
    with pytest.raises(RecpromptError, match=re.escape(f"d.jsonl:4: {cause}")):
        read(f"{HEADER}\n{json.dumps(problem(0))}\n\n{bad}\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", ": the dataset has no problems"),
        (HEADER, ": the dataset has no problems"),
        ('{"format": 4}', ":1: format 4 is newer"),
        ('{"retriever_order": "no"}', ':1: "retriever_order" must be true or false, not "no"'),
        ('{"User": "u1"}', ":1: unknown key 'User'; the keys of a problem are user, history"),
        ("version https://git-lfs.github.com/spec/v1\noid", " is a git-LFS pointer"),
    ],
)
def test_a_bad_file(read, text, cause):
    with pytest.raises(RecpromptError, match=re.escape(f"d.jsonl{cause}")):
        read(text, "cp1252")


def test_a_key_that_gives_the_positive_away_is_refused(read):
    problems = [problem(number) for number in range(6)]
    for number, row in enumerate(problems):
        row["candidates"][number] |= {"rating": 5.0, "meta": 1}
    with pytest.raises(RecpromptError, match="the positive alone has the key 'rating'"):
        read("\n".join(map(json.dumps, problems)))
    problems[-1]["candidates"][0]["rating"] = 4.0
    with pytest.raises(RecpromptError, match="in most problems the positive alone has"):
        read("\n".join(map(json.dumps, problems)))
    problems[-2]["candidates"][0]["rating"] = 4.0
    assert len(read("\n".join(map(json.dumps, problems)))) == 6


def test_a_key_that_is_empty_in_all_but_the_positive_is_refused(read):
    problems = [problem(number) for number in range(6)]
    for row in problems:
        for item in row["candidates"]:
            item["paid"] = 9.5 if item["id"] == row["positive"] else None
    with pytest.raises(RecpromptError, match="alone has the key 'paid'"):
        read("\n".join(map(json.dumps, problems)))


def test_a_bad_dataset_fails_its_cells_before_any_call(project):
    project.dataset("d", [problem(0), problem(0)])
    project.study(datasets="['d.jsonl', 'absent.jsonl']")
    result = project.record()
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(
        ["d.jsonl:2: user 'u000' is repeated*", "absent.jsonl: No such file*"]
    )
    assert project.calls() == 0


@pytest.mark.parametrize(
    ("relevant", "grades", "positive"),
    [
        (["c1"], {"c1": 1}, 2),
        (["c1", "c2", "c1"], {"c1": 1, "c2": 1}, None),
        ({"c1": 3.0, "c2": 0}, {"c1": 3}, 2),
        ({"c1": 3, "unseen": 1}, {"c1": 3, "unseen": 1}, None),
        (["unseen"], {"unseen": 1}, None),
        ([], {}, None),
    ],
)
def test_relevant_items_and_their_grades(read, relevant, grades, positive):
    [case] = read(line(positive=..., relevant=relevant))
    assert (case.relevant, case.positive) == (grades, positive)
    assert (case.digest == read(line())[0].digest) == (grades == {"c1": 1})


def test_grades_of_numeric_ids_find_their_candidates(read):
    candidates = [{"id": 7, "title": "a"}, {"id": 8, "title": "b"}]
    [case] = read(line(candidates=candidates, positive=..., relevant={"8": 2, "9": 1}))
    assert case.relevant == {8: 2, "9": 1}


def test_segments_are_text_and_one_spelling_each(read):
    [case] = read(line(segments={"country": " JP", "tier": 2, "new": True, "app": None}))
    assert case.problem.segments == {"country": "JP", "new": "true", "tier": "2"}
    both = [line(id=value, segments={"country": value}) for value in ("JP", "jp")]
    with pytest.raises(RecpromptError, match="country 'jp' is spelt 'JP' on an earlier line"):
        read("\n".join(both))


def test_the_first_users_come_with_all_their_problems(read):
    users = ["a", "b", "a", "c", "b"]
    cases = read("\n".join(line(id=f"r{n}", user=user) for n, user in enumerate(users)))
    assert [case.problem.id for case in first_users(cases, 2)] == ["r0", "r1", "r2", "r4"]


def test_a_key_that_gives_the_relevant_items_away_is_refused(read):
    problems = [json.loads(line(id=n, positive=..., relevant=["c1", "c4"])) for n in range(6)]
    for item in (row["candidates"][place] for row in problems for place in (1, 4)):
        item["clicked_at"] = "noon"
    with pytest.raises(RecpromptError, match="alone have the key 'clicked_at'"):
        read("\n".join(map(json.dumps, problems)))


def test_a_dataset_in_memory_is_the_same_as_its_file(read):
    given = problem(1) | {"context": np.int64(7), "candidates": tuple(CANDIDATES)}
    assert read_cases(Dataset("d", [given])) == read(line(context=7))
    with pytest.raises(RecpromptError, match="Dataset 'd', problem 2: user 'u001' is repeated"):
        Dataset("d", [given, given])
    with pytest.raises(RecpromptError, match="problem 1: a set cannot be written as JSON"):
        Dataset("d", [given | {"context": {1}}])


@pytest.mark.parametrize(
    ("changes", "format"), [({}, 1), ({"id": "r1"}, 2), ({"candidates": CANDIDATES[1:2]}, 2)]
)
def test_format_1_is_written_where_it_says_everything(tmp_path, changes, format):
    write_dataset(tmp_path / "d.jsonl", {}, [problem(1) | changes])
    assert json.loads((tmp_path / "d.jsonl").read_text().split("\n")[0]) == {"format": format}


def test_the_key_that_format_2_lacks_is_written_as_format_3(tmp_path):
    write_dataset(tmp_path / "d.jsonl", {"retriever_order": True}, [problem(1)])
    assert (tmp_path / "d.jsonl").read_text().startswith('{"format":3,')
    assert read_dataset(tmp_path / "d.jsonl")[0].retriever_order


def test_what_could_not_be_read_is_not_written(tmp_path):
    with pytest.raises(RecpromptError, match="not written: line 3: user 'u001' is repeated"):
        write_dataset(tmp_path / "d.jsonl", {}, [problem(1)] * 2)
    assert not any(tmp_path.iterdir())


def test_equal_items_are_kept_once_and_those_that_print_otherwise_are_not():
    items = [{"n": 1, "m": 2}, {"n": 1.0, "m": 2}, {"n": True, "m": 2}, {"m": 2, "n": 1}] * 2
    line = {"user": "u", "history": items, "candidates": [{"id": "a", "t": 1}], "positive": "a"}
    problem = Dataset("d", [line]).cases[0].problem
    assert repr(problem.history) == repr(items)
    assert len(set(map(id, problem.history))) == 4
    assert len(set(map(id, problem.copy().history))) == 8
