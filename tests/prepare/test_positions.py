"""Where a log's items were shown, and its position bias. The users and the models are simulated."""

import random
import shutil
from pathlib import Path

import pytest
from lab import rows
from project import read_lines
from raw_data import START, as_csv

from pytest_recprompt import Dataset, RecpromptError, ranker
from pytest_recprompt.data.clicks import ClickLog, fit_slope
from pytest_recprompt.data.dataset import read_dataset
from pytest_recprompt.rankers import as_given, as_shown

FORMAT_2 = Path(__file__).with_name("format_2")
NAMES = ["request_id", "user_id", "timestamp", "item_id", "title", "position", "clicked", "extra"]


def request(name, positions, clicked=0, extra=None, user="u"):
    """A request's rows. The item at the index `clicked` was clicked."""
    cells = zip("abcdefghij", positions, extra or [""] * len(positions), strict=False)
    return [
        (name, user, START, item, item.upper(), position, int(n == clicked), more)
        for n, (item, position, more) in enumerate(cells)
    ]


def simulated_clicks(draw, bias, is_shuffled, size=10):
    """The places clicked in a list that is sorted by its items' appeal, or shuffled."""
    appeal = [draw.random() ** 2 for _ in range(size)]
    appeal = appeal if is_shuffled else sorted(appeal, reverse=True)
    return tuple(p for p, chance in enumerate(appeal, 1) if draw.random() < chance * p**-bias)


def simulated_log(requests, bias=1):
    """Every other request is shuffled."""
    draw = random.Random(0)
    return [
        (f"r{n}", f"u{n % 50}", START + n, f"i{item}", f"T{item}", p, int(p in clicks), n % 2 == 0)
        for n in range(requests)
        for clicks in [simulated_clicks(draw, bias, n % 2 == 0)]
        for p, item in enumerate(draw.sample(range(500), 10), 1)
    ]


@pytest.fixture
def run(prepare):
    def impressions(log, *options, names=NAMES):
        return prepare.run("impressions", prepare.write("log.csv", as_csv(names, log)), *options)

    return impressions


@pytest.fixture
def cases(prepare, run):
    def read(*arguments, **options):
        assert prepare.problems(run(*arguments, **options))
        return read_dataset(prepare.out)

    return read


@pytest.mark.parametrize(
    ("logged", "stored"),
    [
        ([(1, 2, 5), (3, 4, 9)], [(1, 2, 5), (3, 4, 9)]),
        ([(0, 1, 4), (2, 3, 8)], [(1, 2, 5), (3, 4, 9)]),
        ([(0, 1, 4), (1, 2, 5), (1, 2, 3)], [(1, 2, 5), (1, 2, 5), (1, 2, 3)]),
    ],
    ids=["from 1", "from 0", "a stray 0"],
)
def test_positions_count_from_1_and_keep_their_gaps(cases, logged, stored):
    log = [row for n, positions in enumerate(logged) for row in request(f"r{n}", positions)]
    assert [case.positions for case in cases(log)] == stored


def test_an_item_with_no_title_leaves_a_gap_in_the_order_of_the_rows(cases, run, prepare):
    log = request("r", [7, 8, 9])
    log[1] = (*log[1][:4], "", *log[1][5:])
    assert cases(log, "--position-column", "", "--position-bias", 1)[0].positions == (1, 3)
    names = [name.replace("position", "other") for name in NAMES]
    assert "no column says where each item was shown" in prepare.refusal(
        lambda: run(log, "--position-bias", 1, names=names)
    )


def test_the_header_has_the_bias_and_the_click_rates_of_the_whole_log(cases):
    log = [
        row
        for n, clicked in enumerate([0, 0, 1, None])
        for row in request(f"r{n}", [1, 2, 4][: 2 + (n == 3)], clicked, user=f"u{n}")
    ]
    log.append(log[0])  # a second row for a click
    measured = {"rates": (0.5, 0.25, None, 0.0), "slope": 1.0}
    for options, click_log in [
        ((), ClickLog(**measured)),
        (("--position-bias", "0.6..1.2"), ClickLog(bias=(0.6, 1.2), **measured)),
        (("--examination", "1, 0.6,0.5,.4"), ClickLog(examination=(1, 0.6, 0.5, 0.4), **measured)),
        (("--position-bias", "0"), None),
    ]:
        [case] = cases(log, "--users", 1, *options)
        assert case.click_log == click_log
        assert case.positions[:2] == (1, 2)


def test_the_bias_is_measured_on_the_shuffled_requests_whatever_the_sample(cases, run):
    log = simulated_log(1000)
    few, more = (cases(log, "--shuffled-column", "extra", "--users", n)[0] for n in (1, 5))
    low, high = few.click_log.bias
    assert 0.75 < low < 1 < high < 1.25
    assert few.click_log.slope > 1.5  # better items stand higher in the other requests
    assert few.click_log == more.click_log
    assert "is steeper than the fall" in run(log, "--position-bias", 3, "--users", 1).output


def test_the_measured_range_holds_the_true_bias_19_times_in_20():
    draw, held = random.Random(0), 0
    for _ in range(200):
        # Short lists are clicked more, which must not pass for bias.
        sizes = [(3, 0.8)] * 100 + [(10, 0.3)] * 100
        fit = fit_slope(
            (places, tuple(p for p in places if draw.random() < rate * p**-0.7))
            for size, rate in sizes
            for places in [tuple(range(1, size + 1))]
        )
        held += abs(fit.value - 0.7) < 1.96 * fit.error
    assert 182 <= held <= 197


def test_prompts_get_one_order_and_as_shown_the_other(prepare, run, lab):
    result = run(request("r", [1, 2, 3, 5], 1, extra=[20, "", 3, 9]), "--order-column", "extra")
    [problem] = prepare.problems(result)
    assert [item["id"] for item in problem["candidates"]] == list("cdab")
    assert problem["positions"] == [3, 5, 1, 2]
    assert "--order-column is blank for 1 candidate" in result.output
    seen = []

    @ranker
    def curious(problem):
        seen.append(repr(vars(problem)))
        return ["a"]

    study = lab.study(as_given, as_shown, curious, datasets=[prepare.out], repeats=2, shuffle=True)
    result = lab.record(study)
    assert {row.rank for row in rows(result, "as_given")} == {4}
    assert [row.ranking for row in rows(result, "as_shown")] == [[3, 4, 1, 2]] * 2
    assert "position" not in "".join(seen)
    assert 'as_shown needs the "positions"' in lab.error(lab.study(as_shown))


@pytest.mark.parametrize(
    ("extra", "options", "cause"),
    [
        ("", ("--position-bias", "1.2..0.6"), "a range, such as 0.6..1.2"),
        ("", ("--position-bias", "0,6"), "a range, such as 0.6..1.2"),
        ("", ("--position-bias", "nan"), "a number from 0 to 5"),
        ("", ("--examination", "1,0,6"), "a number above 0 for each place"),
        ("", ("--examination", "1,0.6"), "shown at place 3, but the examination curve ends"),
        ("", ("--examination", "1", "--position-bias", "0"), "Give only one of"),
        ("test", ("--shuffled-column", "extra"), "whether 'test' means that a request was shuf"),
        ("1", ("--shuffled-column", "extra"), "marks 1 shuffled request, 1 with a click"),
        ("0.93", ("--order-column", "extra"), "a rank, with the best item lowest, and not a score"),
        ("1", ("--order-column", "extra", "--show", "extra"), "a model may not see it"),
        ("", ("--order-column", "position"), "both the order for prompts and where"),
    ],
)
def test_bad_options_are_named(prepare, run, extra, options, cause):
    assert cause in prepare.refusal(lambda: run(request("r", [1, 2, 3], 0, [extra] * 3), *options))


def test_a_dataset_of_format_2_is_a_click_log_with_its_own_rates():
    cases = read_dataset(FORMAT_2 / "requests.jsonl")
    assert {case.positions for case in cases} == {(1, 2, 3, 4)}
    [click_log] = {case.click_log for case in cases}
    clicks = sum(len(case.relevant) for case in cases)
    assert (click_log.bias, len(click_log.rates)) == (None, 4)
    assert sum(click_log.rates) == pytest.approx(clicks / len(cases), abs=0.01)


def test_preparing_a_log_again_leaves_recordings_and_accepted_scores_valid(project, prepare):
    shutil.copy(FORMAT_2 / "requests.jsonl", project.path / "d.jsonl")
    project.study(
        "test_holds = study.expect(baseline).no_worse_than(ACCEPTED, margin=0.05)",
        prompts="[baseline]",
        models="[Model('sim', call=lambda messages: '[2, 1, 3, 4]', price=(1, 2))]",
        before="from pytest_recprompt import Model",
    )
    project.record("--recprompt-accept")
    options = ["--grades", "click=1,purchase=3", "--segment", "country", "--position-bias", 1]
    problems = prepare.problems(prepare.run("impressions", FORMAT_2 / "log.csv", *options))
    assert {tuple(problem.pop("positions")) for problem in problems} == {(1, 2, 4, 5), (1, 2, 2, 3)}
    assert problems == read_lines(FORMAT_2 / "requests.jsonl")[1:]
    shutil.copy(prepare.out, project.path / "d.jsonl")
    assert project.run().ret == 0
    [gate] = project.report()["gates"]
    assert gate["change"]["unchanged"]
    assert not any(gate["problems"].values())


def in_memory(bias=None, **keys):
    candidates = [{"id": name, "title": name} for name in "ab"]
    problem = {"user": "u", "history": [], "candidates": candidates, "relevant": ["b"]}
    [case] = Dataset("d", [problem | keys], position_bias=bias).cases
    return case


def test_a_dataset_in_memory_is_a_click_log_if_it_has_a_bias_or_positions():
    assert (in_memory().positions, in_memory().click_log) == ((), None)
    assert in_memory(0, positions=[4, 2]).click_log is None
    assert in_memory(positions=[4, 2]).click_log == ClickLog(rates=(None, 1, None, 0))
    assert (in_memory(1).positions, in_memory(1).click_log.bias) == ((1, 2), (1, 1))
    assert in_memory((0.6, 1.2)).click_log == in_memory("0.6..1.2").click_log
    assert in_memory(1, positions=[4, 2]).digest == in_memory().digest


@pytest.mark.parametrize(
    ("bias", "positions", "cause"),
    [
        (-1, None, "position_bias must be a number from 0"),
        (True, None, "position_bias must be a number from 0"),
        (1, [0, 1], "a whole number from 1, not 0"),
        (1, [1, None], "an item that was not shown is not a candidate"),
        (1, [1], "a place for each of the 2 candidates"),
    ],
)
def test_a_bad_bias_or_position_in_memory_is_named(bias, positions, cause):
    with pytest.raises(RecpromptError, match=cause):
        in_memory(bias, positions=positions)
