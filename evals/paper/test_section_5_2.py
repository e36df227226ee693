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


def beats_baseline(prompt, model):
    return study.expect(prompt, model=model).beats(baseline, test="wilcoxon")


# Table 13's marks.
test_rephrase_beats_baseline_on_llama = beats_baseline(rephrase, llama)
test_step_back_beats_baseline_on_llama = beats_baseline(step_back, llama)
test_react_beats_baseline_on_llama = beats_baseline(react, llama)
test_rephrase_beats_baseline_on_mini = beats_baseline(rephrase, mini)
test_react_beats_baseline_on_mini = beats_baseline(react, mini)

# The headline: about 90% of the best accuracy, at under a fifth of its cost. The margin is a
# tenth of the best printed score, and what a pair that loses just that needs in order to pass.
best, A_TENTH = step_back.on(sonnet), 0.0628 + ALIKE
on_mini, on_llama = study.expect(rephrase, model=mini), study.expect(rephrase, model=llama)
test_mini_is_near_the_best = on_mini.no_worse_than(best, margin=A_TENTH)
test_mini_costs_a_fifth_of_the_best = on_mini.costs_no_more_than(best, margin=-0.8)
test_llama_is_near_the_best = on_llama.no_worse_than(best, margin=A_TENTH)
test_llama_costs_a_fifth_of_the_best = on_llama.costs_no_more_than(best, margin=-0.8)

# Its choice for cost: gpt-4.1-mini under Rephrase.
test_mini_is_as_good_as_thinking = on_mini.no_worse_than(baseline.on(thinking), margin=ALIKE)
test_mini_costs_a_fifth_of_thinking = on_mini.costs_no_more_than(baseline.on(thinking), margin=-0.8)

# Its choice for accuracy: claude-3.7-sonnet under the Baseline.
plain = study.expect(baseline, model=sonnet)
test_sonnet_needs_no_rephrase = plain.no_worse_than(rephrase, margin=ALIKE)
test_sonnet_needs_no_step_back = plain.no_worse_than(step_back, margin=ALIKE)
test_sonnet_needs_no_react = plain.no_worse_than(react, margin=ALIKE)
test_sonnet_costs_half_of_step_back = plain.costs_no_more_than(step_back, margin=-0.5)
test_sonnet_costs_half_of_o3 = plain.costs_no_more_than(baseline.on(o3), margin=-0.5)

# Reasoning does not help.
test_sonnet_is_better_without_thinking = plain.no_worse_than(baseline.on(thinking), margin=0)
test_sonnet_is_as_good_as_o3 = plain.no_worse_than(baseline.on(o3), margin=ALIKE)
test_sonnet_is_as_good_as_o3_mini = plain.no_worse_than(baseline.on(o3_mini), margin=ALIKE)
test_sonnet_is_as_good_as_o4_mini = plain.no_worse_than(baseline.on(o4_mini), margin=ALIKE)
reasoning = study.expect(baseline, model=o3_mini)
test_o3_mini_needs_no_rephrase = reasoning.no_worse_than(rephrase, margin=ALIKE)
test_o3_mini_needs_no_step_back = reasoning.no_worse_than(step_back, margin=ALIKE)
