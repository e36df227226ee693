"""Skips the studies that cannot run here, before their cells are made, and says what they lack."""

import pytest
from setting import DATASETS

STUDIES = {
    "test_section_4.py": ("paper-section-4", DATASETS),
    "test_section_5_1.py": ("paper-section-5.1", DATASETS),
    "test_section_5_2.py": ("paper-section-5.2", DATASETS),
    "test_section_6.py": ("four-prompts", []),
}


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector):
    if collector.path.name not in STUDIES or not isinstance(collector, pytest.Module):
        return None
    study, datasets = STUDIES[collector.path.name]
    if lacking := [path.name for path in datasets if not path.exists()]:
        cause = f"they lack {', '.join(lacking)} in evals/paper/datasets"
    elif (collector.config.rootpath / "cassettes" / study).is_dir() or is_asked_for(collector):
        return None
    else:
        cause = f"cassettes/{study} has no recordings"
    reason = f"the paper's experiments: {cause}. docs/paper.md says how to make them"
    return pytest.CollectReport(collector.nodeid, "skipped", (__file__, None, reason), [])


def is_asked_for(module):
    """They cost hundreds of dollars, so recording all of `evals` does not start them."""
    option = module.config.getoption
    is_named = any(map(module.session.isinitpath, (module.path, module.path.parent)))
    return is_named and (option("recprompt_record") != "none" or option("recprompt_plan", False))
