"""Warnings that a study's results do not mean what they seem to.

Each kind of warning is one check in `KINDS`. A report has at most one warning of a kind, however
many cells it concerns. Checks use shares of the rows, so that no single row can switch one off.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from scipy import special

from pytest_recprompt.analysis.position_bias import Leaning, advice, general_leaning
from pytest_recprompt.analysis.run import WarningKind
from pytest_recprompt.analysis.scored_run import ScoredRun
from pytest_recprompt.analysis.stats.bounds import upper_bound, users_to_show
from pytest_recprompt.analysis.stats.paired import ALPHA, Floats, Mask, PairedScores, mean
from pytest_recprompt.analysis.table import DATASET, ScoreTable, candidates, is_partial
from pytest_recprompt.scores.metrics import BuiltIn, built_in, metric_label
from pytest_recprompt.scores.results import Result, candidate_count, grades_by_number, option_name
from pytest_recprompt.text import about, count, signed

MANY = 0.1
"""The share of answers from which a fault is common. The paper's Table 10 turns bold here."""
_HEALTHY_FAULT_RATE = 0.02
_SAME_ANSWER_SHARE = 0.8
_POSITION_EXCESS = 0.2  # over the share that a position has in shuffled candidates
_SORTED_BY_LABEL_SHARE = 0.95  # more than a retriever is likely to put in one position
_USEFUL = 0.25  # of the way from chance to a perfect score: the paper's weaker models are there
_MOST_NAMED = 2


class WarningCase(msgspec.Struct, frozen=True):
    """One option, prompt or dataset that a warning is about. None stands for all."""

    prompt: str | None
    model: str | None
    dataset: str | None
    message: str


class ReportWarning(msgspec.Struct, frozen=True):
    kind: str
    message: str
    """It describes the worst case, and names the others."""
    cases: list[WarningCase]


@dataclass
class _Subject:
    """What a check looks at: some rows, and the names of the option or dataset that they are of."""

    scored: ScoredRun
    rows: ScoreTable
    prompt: str | None = None
    model: str | None = None
    dataset: str | None = None

    @property
    def name(self) -> str:
        if self.prompt is None:
            return f"the dataset {self.dataset}"
        option = option_name((self.prompt, self.model))
        return f"{option} ({self.dataset})" if self.dataset else option

    @cached_property
    def answers(self) -> ScoreTable:
        """The first repeat's rows that rank something. Later repeats may be shuffled."""
        is_first = self.rows.column("repeat") == 1
        return self.rows.where(is_first & (self.rows.column(_PICKS[0]) > 0))

    @cached_property
    def is_retrieved(self) -> Mask:
        """Which answers are to candidates in a retriever's order."""
        return self.answers.column(self.scored.is_retrieved) > 0

    @property
    def has_retriever_order(self) -> bool:
        return bool(self.rows.column(self.scored.is_retrieved).any())

    @property
    def lacks_fallback(self) -> bool:
        return bool(self.rows.column("unranked").any())


class _Finding(NamedTuple):
    severity: float
    """It orders the cases of one kind."""
    message: str
    is_rare: bool = False
    """The fault touches too few answers to move a score much."""


class _Kind(NamedTuple):
    name: WarningKind
    """What `Study(silence=)` and report.json call it."""
    check: Callable[[_Subject, float], _Finding | None]
    """It is given its share of `false_alarms`, as the level of its test."""
    about: Literal["option", "prompt", "dataset"] = "option"
    false_alarms: float = 0.01
    """The chance that it fires anywhere in a healthy study."""
    expected_of: tuple[str, ...] = ()
    """The built-in rankers that do this by design, and so are not warned of."""


def _relevant_in_one_position(dataset: _Subject, alpha: float) -> _Finding | None:
    problems = dataset.scored.problems.split(DATASET)[dataset.dataset or ""]
    rows = [row for row in problems.rows if candidate_count(row)]
    relevant = [_relevant_numbers(row) for row in rows]
    if not (counts := Counter(number for numbers in relevant for number in numbers)):
        return None
    sizes = np.array(list(map(candidate_count, rows)), dtype=float)
    number = min(counts, key=lambda number: (-counts[number], number))
    candidate, times = f"candidate {number}", counts[number]
    # In lists of many lengths, the last candidate has no one number.
    last = sum(size in numbers for size, numbers in zip(sizes.tolist(), relevant, strict=True))
    if last > times:
        candidate, times = "the last candidate", last
    share, shuffled = times / len(rows), mean(np.array(list(map(len, relevant))) / sizes)
    if share < shuffled + _POSITION_EXCESS:
        return None
    advice = "Shuffle the candidates, or set the dataset's retriever_order if they are ranked."
    if dataset.has_retriever_order:
        advice = "Check that the log was not sorted by its labels."
        if times < _SORTED_BY_LABEL_SHARE * sum(map(bool, relevant)):
            return None
    if not _stands_out(share, shuffled, len({row.user for row in rows}), sizes, alpha):
        return None
    fact = f"In {dataset.name}, {candidate} is relevant in {times:,} of {len(rows):,} problems"
    return _Finding(share, f"{fact}, so always picking it scores well. {advice}")


def _solved_by_popularity(dataset: _Subject, alpha: float) -> _Finding | None:
    scored = dataset.scored
    popularity = scored.cells.get(("popularity", None, dataset.dataset or ""))
    if dataset.has_retriever_order or not popularity:
        return None
    chance = scored.chance(scored.lead, popularity)
    random, p = chance.overall(), scored.p_above_chance(popularity)
    if random is None or p is None or p >= alpha:
        return None
    # For a custom metric, a high score stands in for a perfect one. The highest may be a stray.
    same_users = dataset.rows.of_members(popularity.members)
    seen = same_users.by_option(same_users.scores(scored.lead))
    high = float(np.quantile(seen[seen > random], 0.9, method="lower"))
    room = mean(np.nan_to_num(chance.perfect, nan=high)) - random
    if (score := popularity.mean(scored.lead)) < random + _USEFUL * room:
        return None
    return _Finding(
        score - random,
        f"In {dataset.name}, popularity scores {scored.label} {score:.3f} without knowing the "
        f"user, where a random ranking scores {random:.3f}. Prepare it with --negatives "
        "popularity --no-future.",
    )


def _failed(option: _Subject, alpha: float) -> _Finding | None:
    result = "those are misses" if option.lacks_fallback else "the fallback was scored"
    failed = option.rows.column("ranked") == 0
    return _fault(option, failed, "ranked nothing", f", so {result}.", alpha)


def _same_answer(option: _Subject, alpha: float) -> _Finding | None:
    answers = option.answers
    picks = np.array([answers.column(pick) for pick in _PICKS], dtype=int)
    as_given = ((picks.T == (1, 2, 3)) | (picks.T == 0)).all(axis=1)
    picks = picks[:, ~(as_given & option.is_retrieved)]
    if not picks.size:
        return None
    # An answer that most problems get has the median pick at each of its places.
    start = np.sort(picks)[:, picks.shape[1] // 2]
    times, sizes = int((start == picks.T).all(axis=1).sum()), answers.column(candidates)
    if (share := times / len(answers)) < _SAME_ANSWER_SHARE:
        return None
    if not _stands_out(share, mean(1 / sizes), len(answers.members), sizes, alpha):
        return None
    numbers = [str(number) for number in start if number]
    answer = ",".join([*numbers, "..."] if answers.column("ranked").max() > 3 else numbers)
    problems = f"{times:,} of {len(answers):,} problems"
    return _Finding(share, f"{option.name} gives the same answer, [{answer}], to {problems}.")


def _lists_places(option: _Subject, alpha: float) -> _Finding | None:
    run, answers = option.scored.run, option.answers
    whole = answers.where(answers.column("ranked") == answers.column(candidates))
    if option.model is None or not whole:  # a ranker returns ids, which have one reading
        return None
    if (option.prompt, option.model) not in option.scored.shown_example:
        return None
    name = option.scored.lead if built_in(option.scored.lead, run.k) else "ndcg"
    metric = built_in(name, run.k) or BuiltIn("ndcg", run.k)
    as_read = whole.by_user(whole.scores(name))
    inverse = whole.by_user(whole.scores(_Reordered(metric, inverse=True)))
    rivals = [as_read]
    if option.has_retriever_order:
        # The inverse of an answer that is close to a retriever's order is close to it as well,
        # and may gain by that alone.
        rivals.append(whole.by_user(whole.scores(_Reordered(metric, inverse=False))))
    for rival in rivals:
        tails = PairedScores(inverse, rival, 1).test.tails
        if not tails or tails.better >= alpha:
            return None
    return _Finding(
        mean(inverse) - mean(as_read),
        f"{option.name} seems to answer with each candidate's rank, and not with the candidates "
        f"in order: read that way, it scores {metric_label(name, run.k)} {mean(inverse):.3f} "
        f"instead of {mean(as_read):.3f}.",
    )


def _cut_off(option: _Subject, alpha: float) -> _Finding | None:
    """Count the final answers that were cut off, and the replies that a prompt read by itself."""
    read_by_prompt = option.rows.column("cut_off") > 0
    counted = read_by_prompt | (option.rows.column(_ended_at_limit) == 1)
    wording = "had a reply cut off at the token limit", ". Raise max_tokens."
    return _fault(option, counted, *wording, None if read_by_prompt.any() else alpha)


def _at_chance(option: _Subject, alpha: float) -> _Finding | None:
    """Fire only on a score that is shown to be of no use, and never for lack of users alone."""
    scored, rows = option.scored, option.rows
    if rows.is_clicks(scored.lead):  # nothing says how many clicks a perfect order would get
        return None
    if (random := (chance := scored.chance(scored.lead, rows)).overall()) is None:
        return None
    # For a custom metric, the highest score that was seen stands in for a perfect one.
    perfect = np.nan_to_num(chance.perfect, nan=scored.highest)
    room = mean(perfect) - random
    if room < 1e-9 or (scored.p_above_chance(rows) or 0) < ALPHA:
        return None
    scores = rows.by_user(rows.scores(scored.lead))
    if upper_bound(scores, alpha, (scored.extremes[0], perfect.max())) >= random + _USEFUL * room:
        return None
    score = rows.mean(scored.lead)
    scoring = f"it scores {scored.label} {score:.3f}, where a random ranking scores {random:.3f}"
    return _Finding(random - score, f"{option.name} is no better than chance: {scoring}.")


def _favours_position(option: _Subject, alpha: float) -> _Finding | None:
    answers = option.answers
    first, sizes = answers.column(_PICKS[0]).astype(int), answers.column(candidates)
    if not len(counts := np.bincount(first[~((first == 1) & option.is_retrieved)])):
        return None
    number, share = int(counts.argmax()), int(counts.max()) / len(answers)
    if share < (shuffled := mean(1 / sizes)) + _POSITION_EXCESS:
        return None
    deserved = sum(number in _relevant_numbers(row) for row in answers.rows) / len(answers)
    usual = max(deserved, shuffled)
    if share < usual + _POSITION_EXCESS or _same_answer(option, alpha):  # that says it already
        return None
    if not _stands_out(share, usual, len(answers.members), sizes, alpha):
        return None
    return _Finding(
        share - deserved,
        f"{option.name} favours a position: candidate {number} is first in {share:.0%} of its "
        f"answers, but relevant in only {deserved:.0%}.",
    )


def _partial(option: _Subject, alpha: float) -> _Finding | None:
    depth = option.scored.depth
    counted = is_partial(option.rows, depth or math.inf)
    result = "the rest are misses" if option.lacks_fallback else "the fallback placed the rest"
    fault = f"ranked fewer than {depth or 'all'} candidates"
    return _fault(option, counted, fault, f", so {result}.", alpha)


def _unknown_ids(option: _Subject, alpha: float) -> _Finding | None:
    rate, counted = option.rows.unknown_rate, option.rows.column("unknown_ids") > 0
    share = "" if rate is None else f", in {rate:.1%} of its entries"
    fault = "named items that are not candidates"
    return _fault(option, counted, fault, f"{share}. Those were dropped.")


def _unreadable(option: _Subject, alpha: float) -> _Finding | None:
    return _fault(option, option.rows.column("unreadable") > 0, "got a reply with no ranking in it")


def _too_few_users(prompt: _Subject, alpha: float) -> _Finding | None:
    """Fire where no difference from the baseline shows, but one that matters might not have."""
    scored = prompt.scored
    if not (paired := prompt.rows.paired(scored.pairs[prompt.prompt or ""], scored.lead)):
        return None
    if (test := paired.test).tails and min(test.tails) < ALPHA:
        return None
    size = max(abs(test.difference), scored.margin)
    needed = users_to_show(size / scored.span, paired.changes / scored.span, ALPHA)
    if needed <= test.users:
        return None
    return _Finding(
        abs(test.difference),
        f"Too few users to tell {prompt.name} from {scored.run.baseline}: they differ by "
        f"{signed(test.difference)} on {count(test.users, 'user')}, and showing a difference of "
        f"{float(f'{size:.2g}'):g} takes {about(needed, 'user')}.",
    )


KINDS = (
    _Kind("positives", _relevant_in_one_position, about="dataset"),
    _Kind("easy", _solved_by_popularity, about="dataset"),
    _Kind("failed", _failed),
    _Kind("same_answer", _same_answer, expected_of=("as_given", "as_shown")),
    _Kind("inverse", _lists_places),
    _Kind("cut_off", _cut_off),
    # A false alarm of this kind is about an option that is only barely of use.
    _Kind("chance", _at_chance, false_alarms=0.05, expected_of=("random_order",)),
    _Kind("position", _favours_position, expected_of=("as_given", "as_shown")),
    _Kind("partial", _partial),
    _Kind("unknown_ids", _unknown_ids),
    _Kind("unreadable", _unreadable),
    _Kind("users", _too_few_users, about="prompt"),
)
"""They stand in the order of `WarningKind`."""


def find_warnings(scored: ScoredRun, gates: Sequence[Leaning | None] = ()) -> list[ReportWarning]:
    """Return the study's warnings in the order of `KINDS`, but with those of rare faults last.

    That of position bias comes before them all. It also covers the comparisons of `gates`.
    """
    subjects = _subjects(scored)
    common = [] if "position_bias" in scored.run.silence else list(_position_bias(scored, gates))
    rare: list[ReportWarning] = []
    for kind in (kind for kind in KINDS if kind.name not in scored.run.silence):
        if not (found := sorted(_check(kind, subjects[kind.about]), key=_worst_first)):
            continue
        cases = [WarningCase(s.prompt, s.model, s.dataset, finding.message) for s, finding in found]
        others = [subject.name for subject, _ in found[1:]]
        if len(others) > _MOST_NAMED:
            others[1:] = [f"{len(others) - 1:,} more"]
        also = f" This also applies to {' and '.join(others)}." if others else ""
        is_rare = all(finding.is_rare for _, finding in found)
        (rare if is_rare else common).append(
            ReportWarning(kind.name, cases[0].message + also, cases)
        )
    return common + rare


def _position_bias(scored: ScoredRun, gates: Sequence[Leaning | None]) -> Iterator[ReportWarning]:
    """Warn where another metric than `clicks` leads a click log's report, or decides a gate."""
    biases, baseline = scored.table.biases, scored.run.baseline
    checks = (scored.click_check(pairs, (name, baseline)) for name, pairs in scored.pairs.items())
    found = {*gates, *(check.leaning() for check in checks if check)}
    messages = [leaning.message for leaning in sorted(filter(None, found), reverse=True)]
    if not messages and scored.lead_is_biased:
        messages = [f"{general_leaning(scored.label)} {advice(biases.values())}"]
    if messages:
        dataset = next(iter(biases)) if len(biases) == 1 else None
        cases = [WarningCase(None, None, dataset, message) for message in messages]
        yield ReportWarning("position_bias", messages[0], cases)


def _subjects(scored: ScoredRun) -> dict[str, list[_Subject]]:
    """Return what each sort of check looks at. An option as a whole comes before its cells."""
    options = []
    for option, rows in scored.options.items():
        options.append(_Subject(scored, rows, *option))
        for name in scored.datasets if len(scored.datasets) > 1 else ():
            cell = scored.cells.get((*option, name)) or rows.without_rows()
            options.append(_Subject(scored, cell, *option, name))
    return {
        "dataset": [_Subject(scored, rows, dataset=name) for name, rows in scored.datasets.items()],
        "prompt": [_Subject(scored, scored.table, prompt) for prompt in scored.pairs],
        "option": options,
    }


def _check(kind: _Kind, subjects: Sequence[_Subject]) -> Iterator[tuple[_Subject, _Finding]]:
    """Yield those that the check fires on. The cells of an option that it fired on are skipped."""
    skipped: set[tuple[str | None, str | None]] = {(name, None) for name in kind.expected_of}
    for subject in subjects:
        if (subject.prompt, subject.model) in skipped or not subject.rows:
            continue
        if finding := kind.check(subject, kind.false_alarms / len(subjects)):
            yield subject, finding
            if subject.dataset is None:
                skipped.add((subject.prompt, subject.model))


def _worst_first(found: tuple[_Subject, _Finding]) -> tuple[bool, bool, float]:
    subject, finding = found
    return finding.is_rare, subject.dataset is not None, -round(finding.severity, 9)


def _fault(
    option: _Subject, counted: Mask, fault: str, ending: str = ".", alpha: float | None = None
) -> _Finding | None:
    """Report the counted rows, as in "<option> <fault> for 50 of 200 users<ending>".

    With `alpha` they must be many, and more than a healthy model would have by chance. Without it
    one row is enough, which is for the faults that no table of the report shows.
    """
    rows, times = option.rows, int(counted.sum())
    share = times / len(rows)
    if not times or (alpha and share < MANY):
        return None
    if alpha and _binomial_tail(share, rows.problems, _HEALTHY_FAULT_RATE) >= alpha:
        return None
    noun = {rows.problems: "problem", len(rows.members): "user"}.get(len(rows), "answer")
    message = f"{option.name} {fault} for {times:,} of {count(len(rows), noun)}{ending}"
    return _Finding(share, message, is_rare=share < MANY)


def _relevant_numbers(row: Result) -> list[int]:
    return [number for number, _ in grades_by_number(row) if number]


def _ended_at_limit(row: Result) -> bool:
    return row.finish_reason == "length"


def _pick(place: int) -> Callable[[Result], int]:
    """Return a measure: the candidate that the model itself put at a place, or 0 for none."""

    def pick(row: Result) -> int:
        ranking = row.ranking or ()
        return ranking[place] if place < len(ranking) and place < (row.ranked or 0) else 0

    return pick


_PICKS = _pick(0), _pick(1), _pick(2)


@dataclass(frozen=True)
class _Reordered:
    """Scores a whole answer as if the candidates stood in another order.

    That is the dataset's own order or, with `inverse`, the order that the answer gives if it is
    read as a list of each candidate's rank.
    """

    metric: BuiltIn
    inverse: bool

    def __call__(self, row: Result) -> float | None:
        if not (ranking := row.ranking) or row.ranked != candidates(row):
            return None
        moved = []
        for place, grade in row.grades:
            number = place and ranking[place - 1]
            moved.append((ranking[number - 1] if self.inverse and number else number, grade))
        if len(moved) > 1:
            moved.sort(key=lambda graded: graded[0] or math.inf)
        return self.metric.score(tuple(moved))


def _stands_out(share: float, usual: float, users: int, sizes: Floats, alpha: float) -> bool:
    """Return whether the commonest position is commoner than chance would make any position."""
    # Only a position that many lists have can get here, so one long list adds no rivals.
    positions = np.quantile(sizes, 1 - _POSITION_EXCESS, method="higher")
    return bool(_binomial_tail(share, users, usual) * positions < alpha)


def _binomial_tail(share: float, trials: int, rate: float) -> float:
    """Return the chance of this share or more. The count of successes need not be whole."""
    times = share * trials
    return float(special.betainc(times, trials - times + 1, rate))
