"""Section 5.1: combined and meta-level prompts, on 160 users. The paper paid 61 USD."""

from setting import ALIKE, DATASETS, LOW_COST, USER_TYPES

from pytest_recprompt import Study
from pytest_recprompt.prompts import COMBINED, baseline, react, rephrase, step_back

ORIGINALS = [rephrase, step_back, react]

study = Study(
    "paper-section-5.1",
    prompts=[baseline, *ORIGINALS, *COMBINED],
    models=LOW_COST,
    datasets=DATASETS,
    users=10,
)


@study.parametrize
def test_ranking(cell):
    assert {row.user_type for row in cell.run().rows} == USER_TYPES


# The finding: a prompt alone is as good as what is built on it, and costs no more.
for original in ORIGINALS:
    for combined in COMBINED:
        if combined.name.endswith(original.name):
            alone, name = study.expect(original), f"test_{original.name}"
            globals()[f"{name}_is_as_good_as_{combined.name}"] = alone.no_worse_than(
                combined, ALIKE
            )
            globals()[f"{name}_costs_no_more_than_{combined.name}"] = alone.costs_no_more_than(
                combined
            )
