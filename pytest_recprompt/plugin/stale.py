"""Withdrawing an earlier run's verdicts when this run dies, so that CI cannot publish them."""

import json
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_recprompt.plugin.paths import reports_folder
from pytest_recprompt.text import printable

_NOTICE = "No verdict: the last run failed before it reached this study. See its output."


def withdraw_reports(config: pytest.Config, concluded: Container[str] = ()) -> None:
    """Put a notice in place of the reports of the studies that the run was to collect."""
    options = config.known_args_namespace  # a broken conftest.py leaves no others
    idle = ("collectonly", "recprompt_plan", "recprompt_batch")
    if any(getattr(options, name, False) for name in idle):
        return
    roots = list(_roots(config))
    for path in reports_folder(config, options.recprompt_out).glob("*/run.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):  # it may be another program's
            run = json.loads(path.read_bytes())
            names = {test.partition("::")[0] for cell in run["cells"] for test in cell["tests"]}
            files = [config.rootpath / name for name in names]
            # A file that is gone may have been renamed to the one that broke.
            if printable(run["study"]) not in concluded and any(
                not file.exists() or any(map(file.resolve().is_relative_to, roots))
                for file in files
            ):
                path.with_name("report.json").unlink(missing_ok=True)
                path.with_name("summary.md").write_text(f"### {_NOTICE}\n")
                path.with_name("report.html").write_text(f"<!doctype html><h1>{_NOTICE}</h1>\n")
                # So `recprompt report` passes no gate on the results, which stay.
                path.write_text(json.dumps(run | {"stopped": True}, indent=1))


def _roots(config: pytest.Config) -> Iterator[Path]:
    here = config.invocation_params.dir
    for argument in config.known_args_namespace.file_or_dir or ["."]:
        yield (here / argument.partition("::")[0]).resolve()
