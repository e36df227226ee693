"""Section 5.2: stronger and reasoning models, on 160 users. The paper paid 102 USD."""

from setting import ALIKE, DATASETS, USER_TYPES

from pytest_recprompt import Study
from pytest_recprompt.models import claude_3_5_haiku as haiku
from pytest_recprompt.models import claude_3_7_sonnet as sonnet
from pytest_recprompt.models import claude_3_7_sonnet_thinking as thinking
from pytest_recprompt.models import gpt_4_1, o3, o3_mini, o4_mini
from pytest_recprompt.models import gpt_4_1_mini as mini
from pytest_recprompt.models import llama3_3_70b as llama
from pytest_recprompt.prompts import baseline, react, rephrase, step_back


def is_blank_in_table_13(cell):
    if cell.model is o3_mini:
        return cell.prompt is react  # the provider refused every request
    return cell.model in (o4_mini, o3, thinking) and cell.prompt is not baseline


study = Study(
    "paper-section-5.2",
    prompts=[baseline, rephrase, step_back, react],
    models=[llama, mini, haiku, gpt_4_1, sonnet, o3_mini, o4_mini, o3, thinking],
    datasets=DATASETS,
    users=10,
    exclude=is_blank_in_table_13,
)


@study.parametrize
def test_ranking(cell):
    assert {row.user_type for row in cell.run().rows} == USER_TYPES


# Table 13's marks.
test_rephrase_beats_baseline_on_llama = study.expect(rephrase, model=llama).beats(baseline)
test_step_back_beats_baseline_on_llama = study.expect(step_back, model=llama).beats(baseline)
test_react_beats_baseline_on_llama = study.expect(react, model=llama).beats(baseline)
test_rephrase_beats_baseline_on_mini = study.expect(rephrase, model=mini).beats(baseline)
test_react_beats_baseline_on_mini = study.expect(react, model=mini).beats(baseline)

# Its choice for accuracy: claude-3.7-sonnet under the Baseline.
plain = study.expect(baseline, model=sonnet)
test_sonnet_needs_no_step_back = plain.no_worse_than(step_back, margin=ALIKE)
test_sonnet_is_better_without_thinking = plain.beats(baseline.on(thinking))
test_sonnet_is_as_good_as_o3 = plain.no_worse_than(baseline.on(o3), margin=ALIKE)
test_sonnet_costs_no_more_than_o3 = plain.costs_no_more_than(baseline.on(o3))

# Its choice for cost: gpt-4.1-mini under Rephrase.
cheap = study.expect(rephrase, model=mini)
test_mini_is_as_good_as_thinking = cheap.no_worse_than(baseline.on(thinking), margin=ALIKE)
test_mini_costs_no_more_than_thinking = cheap.costs_no_more_than(baseline.on(thinking))
