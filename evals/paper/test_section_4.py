"""Section 4: 21 prompts on five low-cost models and 1,600 users. The paper paid 544 USD."""

from setting import DATASETS, LOW_COST, NAMES, USER_TYPES

from pytest_recprompt import Study
from pytest_recprompt.models import gpt_4_1_mini, gpt_4o_mini, llama3_3_70b
from pytest_recprompt.prompts import (
    PAPER,
    baseline,
    echo,
    re_reading,
    react,
    rephrase,
    roleplay_user,
    step_back,
    summarize_item,
)

study = Study("paper-section-4", prompts=PAPER, models=LOW_COST, datasets=DATASETS, users=100)


@study.parametrize
def test_ranking(cell):
    assert {row.user_type for row in cell.run().rows} == USER_TYPES


def add_gates(name, better, worse, **scope):
    """Each is a test, such as test_react_beats_baseline_in_movie."""
    for relation, prompts in {"beats": better, "loses_to": worse}.items():
        for prompt in prompts:
            gate = getattr(study.expect(prompt, **scope), relation)(baseline)
            globals()[f"test_{prompt.name}_{relation}_baseline_{name}"] = gate


# The better and the worse prompts of each slice. The authors fitted them on gpt-4.1-mini alone.
TABLE_9 = {
    "all": ([react, rephrase, step_back], [re_reading, roleplay_user, summarize_item, echo]),
    "music": ([], [summarize_item, roleplay_user, re_reading]),
    "movie": ([react, rephrase], []),
    "groceries": ([react], [roleplay_user]),
    "clothes": ([], [roleplay_user]),
    "book": ([rephrase], [roleplay_user, summarize_item]),
    "yelp": ([], [re_reading, echo]),
    "news": ([], [roleplay_user]),
    "food": ([], [echo]),
    "light": ([rephrase], [roleplay_user, summarize_item, echo]),
    "heavy": ([react], [re_reading, roleplay_user, summarize_item]),
}
for part, (better, worse) in TABLE_9.items():
    add_gates(
        f"in_{part}",
        better,
        worse,
        model=gpt_4_1_mini,
        dataset=part if part in NAMES else None,
        user_type=part if part in USER_TYPES else None,
    )

# Sections 4.1.2 and 4.4: what helps one model can harm another.
add_gates("on_llama", [react, rephrase, step_back, re_reading, echo], [], model=llama3_3_70b)
add_gates("on_4o_mini", [], [react, re_reading, echo], model=gpt_4o_mini)
