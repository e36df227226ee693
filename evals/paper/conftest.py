"""Skips the studies that cannot run here, all in one line and before their cells are made."""

import pytest
from setting import DATASETS

STUDIES = {
    "test_section_4.py": ("paper-section-4", DATASETS),
    "test_section_5_1.py": ("paper-section-5.1", DATASETS),
    "test_section_5_2.py": ("paper-section-5.2", DATASETS),
    "test_section_6.py": ("four-prompts", []),
}
REASON = "the paper's studies need datasets and recordings: docs/paper.md says how to make them"


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector):
    if collector.path.name not in STUDIES or not isinstance(collector, pytest.Module):
        return None
    study, datasets = STUDIES[collector.path.name]
    is_recorded = (collector.config.rootpath / "cassettes" / study).is_dir()
    if all(path.exists() for path in datasets) and (is_recorded or is_asked_for(collector)):
        return None
    return pytest.CollectReport(collector.nodeid, "skipped", (__file__, None, REASON), [])


def is_asked_for(module):
    """They cost hundreds of dollars, so recording all of `evals` does not start them."""
    option = module.config.getoption
    is_named = any(map(module.session.isinitpath, (module.path, module.path.parent)))
    return is_named and (option("recprompt_record") != "none" or option("recprompt_plan", False))
