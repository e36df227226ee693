"""Section 4: 21 prompts on five low-cost models and 1,600 users. The paper paid 544 USD."""

from setting import ALIKE_ON_200, ALIKE_ON_1600, DATASETS, LOW_COST, NAMES, USER_TYPES

from pytest_recprompt import Study
from pytest_recprompt.prompts import PAPER, baseline

study = Study("paper-section-4", prompts=PAPER, models=LOW_COST, datasets=DATASETS, users=100)

PROMPTS = {prompt.name: prompt for prompt in PAPER}
MODELS = dict(zip(["mini", "llama", "4o_mini", "phi", "nova"], LOW_COST, strict=True))


@study.parametrize
def test_ranking(cell):
    assert {row.user_type for row in cell.run().rows} == USER_TYPES


def add(name, gate):
    """Make the gate a test, such as test_react_beats_baseline_in_movie."""
    globals()[f"test_{name}"] = gate


def add_marks(where, better, worse, test, **scope):
    for relation, names in {"beats": better, "loses_to": worse}.items():
        for name in names.split():
            claim = getattr(study.expect(PROMPTS[name], **scope), relation)
            add(f"{name}_{relation}_baseline_{where}", claim(baseline, test=test))


# The better and the worse prompts of each model, on all users.
TABLE_7 = {
    "mini": (
        "step_back react rephrase",
        "re_reading roleplay_user roleplay_expert roleplay_frederick summarize_item echo",
    ),
    "llama": (
        "re_reading recency_focused step_back react rephrase echo summarize_user reuse_item "
        "explain mock",
        "",
    ),
    "4o_mini": (
        "step_back rephrase summarize_user generate_item explain",
        "re_reading roleplay_user react echo mock plan_solve",
    ),
    "phi": ("", "roleplay_user summarize_item reuse_item mock"),
    "nova": ("", "emotion step_back echo summarize_user reuse_item mock deep_breath plan_solve"),
}
for model, marked in TABLE_7.items():
    add_marks(f"on_{model}", *marked, test="wilcoxon", model=MODELS[model])

# The better and the worse prompts of each slice. The authors fitted them on gpt-4.1-mini alone.
TABLE_9 = {
    "all": ("react rephrase step_back", "re_reading roleplay_user summarize_item echo"),
    "music": ("", "summarize_item roleplay_user re_reading"),
    "movie": ("react rephrase", ""),
    "groceries": ("react", "roleplay_user"),
    "clothes": ("", "roleplay_user"),
    "book": ("rephrase", "roleplay_user summarize_item"),
    "yelp": ("", "re_reading echo"),
    "news": ("", "roleplay_user"),
    "food": ("", "echo"),
    "light": ("rephrase", "roleplay_user summarize_item echo"),
    "heavy": ("react", "re_reading roleplay_user summarize_item"),
}
for part, marked in TABLE_9.items():
    add_marks(
        f"in_{part}",
        *marked,
        test="lmem",
        model=MODELS["mini"],
        dataset=part if part in NAMES else None,
        user_type=part if part in USER_TYPES else None,
    )

# Section 4.1.2: the general prompts of NLP do not help. A gain must be shown to be small.
GENERAL = (
    "step_by_step deep_breath plan_solve emotion mock roleplay_user roleplay_expert "
    "roleplay_frederick"
)
for name in GENERAL.split():
    add(f"{name}_does_not_help", study.expect(baseline).no_worse_than(PROMPTS[name], ALIKE_ON_1600))

# Nor does any prompt help the two weakest models much. Table 7 has these three up to 0.019 ahead.
AHEAD = {("step_back", "phi"), ("rephrase", "phi"), ("rephrase", "nova")}
for model in ("phi", "nova"):
    for name, prompt in PROMPTS.items():
        if prompt is not baseline and name not in TABLE_7[model][1].split():
            margin = ALIKE_ON_1600 + (0.02 if (name, model) in AHEAD else 0)
            gate = study.expect(baseline, model=MODELS[model]).no_worse_than(prompt, margin)
            add(f"{name}_does_not_help_{model}", gate)

# What helps gpt-4.1-mini harms it in no dataset, and (section 4.3) its answers keep the format.
for name in TABLE_7["mini"][0].split():
    everywhere = study.expect(PROMPTS[name], model=MODELS["mini"], by="dataset")
    add(f"{name}_harms_no_dataset", everywhere.no_worse_than(baseline, ALIKE_ON_200))
    for model in ("mini", "llama"):
        gate = study.expect(PROMPTS[name], model=MODELS[model]).fails_no_more_than(baseline, 0.01)
        add(f"{name}_keeps_the_format_on_{model}", gate)

# Section 4.3: phi-4 fails on long prompts, so summaries spare it failures.
summaries = study.expect(PROMPTS["summarize_item"], model=MODELS["phi"])
test_summarize_item_fails_no_more_on_phi = summaries.fails_no_more_than(baseline)
