"""Does a small model rank films by the user's taste, or only by how famous they are?"""

import pytest
from smollm2 import large

from pytest_recprompt import Study, prompt, ranker
from pytest_recprompt.prompts import baseline
from pytest_recprompt.rankers import item_knn, popularity


def by_yes_or_no(chat, opening):
    chat.system, chat.opening = "You recommend movies.", opening

    def score(fork, film):
        question = f"Answer Yes or No. Would this user like {film['title']}?"
        return fork.choose(question, ["Yes", "No"])["Yes"], film["id"]

    # Sorting is stable, and prepare shuffles the candidates, so ties fall at random.
    scored = chat.map(score, chat.problem.candidates)
    return [id for _, id in sorted(scored, key=lambda pair: -pair[0])]


@prompt
def yes_no(chat):
    liked = [film["title"] for film in chat.problem.history if film["rating"] >= 3.5]
    return by_yes_or_no(chat, f"A user recently liked: {'; '.join(liked)}.")


@prompt
def yes_no_without_history(chat):
    return by_yes_or_no(chat, "A user watches movies.")


# Added once the other results were known, so no gate names it.
@ranker
def newest_first(problem):
    def year(film):
        return int(film["title"][-5:-1])  # as in "Psycho (1960)"

    return [film["id"] for film in sorted(problem.candidates, key=year, reverse=True)]


model = large.replace(id="openai/SmolLM2-1.7B-Instruct", concurrency=40)  # not quantized
knn = item_knn("datasets/films/train.csv", no_future=True)

study = Study(
    "films",
    prompts=[yes_no_without_history, yes_no, baseline, popularity, knn, newest_first],
    baseline=yes_no_without_history,
    models=[model],
    datasets=["datasets/films/uniform.jsonl", "datasets/films/matched.jsonl"],
)


@study.parametrize
def test_ranking(cell):
    assert cell.run().users == 150


uniform, matched = (study.expect(yes_no, dataset=name) for name in ("uniform", "matched"))

# These claims were stated before the study was recorded. The marks say which did not hold.
not_shown = pytest.mark.xfail(reason="150 users do not show it", strict=True)

test_uniform_beats_baseline = uniform.beats(baseline)
test_uniform_history_helps = not_shown(uniform.beats(yes_no_without_history))
test_uniform_loses_to_popularity = not_shown(uniform.loses_to(popularity))
test_uniform_loses_to_item_knn = not_shown(uniform.loses_to(knn))

# Here the negatives are about as popular as the positive, so fame should not help.
test_matched_beats_baseline = matched.beats(baseline)
test_matched_history_helps = matched.beats(yes_no_without_history)
test_matched_beats_popularity = matched.beats(popularity)
test_matched_loses_to_item_knn = not_shown(matched.loses_to(knn))
