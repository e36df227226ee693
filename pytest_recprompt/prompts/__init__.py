"""The prompts of "Revisiting Prompt Engineering: A Comprehensive Evaluation for LLM-based
Personalized Recommendation" (RecSys 2025, arXiv:2507.13525). The wording is the paper's.
There are also four strategies that rank with many calls. Give any of them to a study:

    from pytest_recprompt.prompts import baseline, rephrase, shuffled

    study = Study("films", prompts=[baseline, rephrase, shuffled(baseline)], ...)

The names in `__all__` are public; the modules of this package are not.
"""

from pytest_recprompt.prompts.paper import (
    baseline,
    both_inst,
    deep_breath,
    echo,
    emotion,
    explain,
    generate_item,
    mock,
    plan_solve,
    re_reading,
    react,
    recency_focused,
    rephrase,
    reuse_item,
    roleplay_expert,
    roleplay_frederick,
    roleplay_user,
    self_consistency,
    self_refine,
    step_back,
    step_by_step,
    summarize_item,
    summarize_user,
)
from pytest_recprompt.prompts.strategies import pairwise, pointwise, shuffled, sliding_window

__all__ = [
    "COMBINED",
    "PAPER",
    "baseline",
    "both_inst",
    "deep_breath",
    "echo",
    "emotion",
    "explain",
    "generate_item",
    "mock",
    "pairwise",
    "plan_solve",
    "pointwise",
    "re_reading",
    "react",
    "recency_focused",
    "rephrase",
    "reuse_item",
    "roleplay_expert",
    "roleplay_frederick",
    "roleplay_user",
    "self_consistency",
    "self_refine",
    "shuffled",
    "sliding_window",
    "step_back",
    "step_by_step",
    "summarize_item",
    "summarize_user",
]

PAPER = [
    baseline,
    emotion,
    re_reading,
    both_inst,
    recency_focused,
    roleplay_user,
    roleplay_expert,
    roleplay_frederick,
    summarize_item,
    step_back,
    react,
    rephrase,
    echo,
    summarize_user,
    generate_item,
    reuse_item,
    explain,
    mock,
    step_by_step,
    deep_breath,
    plan_solve,
]
"""The 21 prompts of section 4, in the order of Table 7."""

COMBINED = [
    rephrase >> react,
    rephrase >> step_back,
    *(self_refine(base) for base in (rephrase, react, step_back)),
    *(self_consistency(base) for base in (rephrase, react, step_back)),
]
"""The eight prompts of section 5.1."""
