"""The plugin's flags and its ini key, and the folders, commands and output that follow."""

import argparse
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_recprompt.study.project import CASSETTES, CASSETTES_KEY, chosen_folder
from pytest_recprompt.text import printable, shell_command


def add_options(parser: pytest.Parser) -> None:
    parser.addini(
        CASSETTES_KEY,
        "The folder of the recordings (default: cassettes/ in the rootdir). Accepted scores stay "
        "in cassettes/.",
    )
    add = parser.getgroup("recprompt", "prompts and LLMs for ranking recommendations").addoption
    add(
        "--recprompt-record",
        choices=["none", "new_episodes", "rewrite"],
        default="none",
        help="none (the default) replays and never calls a model; new_episodes records the calls "
        "that are missing; rewrite records the selected cells anew.",
    )
    add(
        "--recprompt-plan",
        action="store_true",
        help="Say what recording would call and cost. Calls nothing, and runs no test.",
    )
    add(
        "--recprompt-batch",
        action="store_true",
        help="Record the missing calls through the providers' batch APIs, at half price. Waits "
        "for them, can be stopped and run again, and runs no test.",
    )
    add(
        "--recprompt-budget",
        type=_usd,
        metavar="USD",
        help="Cap what this run spends, over all workers.",
    )
    add(
        "--recprompt-accept",
        action="store_true",
        help="Store the selected cells' scores as ACCEPTED, then judge the gates.",
    )
    add(
        "--recprompt-accepted",
        metavar="DIR",
        help="Read ACCEPTED from another checkout, or from its cassettes folder.",
    )
    add(
        "--recprompt-prune",
        action="store_true",
        help="Drop the recorded calls that the selected cells no longer use.",
    )
    add(
        "--recprompt-show",
        metavar="USER",
        help="Print that user's, or that problem's, conversations in the selected cells.",
    )
    add(
        "--recprompt-conversations",
        choices=["sample", "all", "none"],
        default="sample",
        help="Whose conversations the reports hold: a sample (the default), all, or none.",
    )
    add(
        "--recprompt-shard",
        type=_shard,
        metavar="I/N",
        help="Run the I-th of N shares of the cells. Gates wait for `recprompt report`.",
    )
    add(
        "--recprompt-out",
        metavar="DIR",
        help="Where reports go (default: reports/ in the rootdir).",
    )


def _usd(text: str) -> float:
    try:
        if 0 <= (amount := float(text.removeprefix("$"))) < math.inf:
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give an amount in USD, such as 5 or 0.25, not {text!r}")


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
    if match and 1 <= int(match[1]) <= int(match[2]):
        return int(match[1]), int(match[2])
    raise argparse.ArgumentTypeError(f"give I/N with I from 1 to N, such as 1/4, not {text!r}")


def check_options(config: pytest.Config) -> None:
    cassettes_folder(config)
    if config.getoption("recprompt_batch"):
        from pytest_recprompt.llm.batches import NO_REWRITE

        if config.getoption("recprompt_record") == "rewrite":
            raise pytest.UsageError(f"--recprompt-batch: {NO_REWRITE}.")
        for flag in "accept", "prune", "show":
            if config.getoption(f"recprompt_{flag}"):
                raise pytest.UsageError(
                    f"--recprompt-batch runs no test, so use --recprompt-{flag} in the next run."
                )
    if config.getoption("recprompt_shard") and config.getoption("recprompt_accept"):
        raise pytest.UsageError(
            "--recprompt-accept writes one file for a study, so it cannot be sharded. "
            "Accept in one run, once the shards' cassettes are together."
        )
    if (accepted := config.getoption("recprompt_accepted")) is None:
        return
    if config.getoption("recprompt_accept"):
        raise pytest.UsageError(
            "--recprompt-accept stores scores in this checkout, and --recprompt-accepted reads "
            "another's. Use one of the two."
        )
    if not accepted or not (config.invocation_params.dir / accepted).is_dir():
        raise pytest.UsageError(f"--recprompt-accepted: there is no folder {accepted!r}.")


def is_recording(config: pytest.Config) -> bool:
    wanted = config.getoption("recprompt_record") != "none" or config.getoption("recprompt_batch")
    return wanted and not config.getoption("recprompt_plan")


def cassettes_folder(config: pytest.Config) -> Path:
    try:
        chosen = config.getini(CASSETTES_KEY).strip()
    except (TypeError, AttributeError):
        raise pytest.UsageError(f"{config.inipath}: {CASSETTES_KEY} is one folder.") from None
    beside = config.inipath.parent if config.inipath else config.rootpath
    return chosen_folder(beside, chosen) if chosen else config.rootpath / CASSETTES


def reports_folder(config: pytest.Config, chosen: str | None) -> Path:
    return config.invocation_params.dir / (chosen or config.rootpath / "reports")


def accepted_folder(config: pytest.Config) -> Path | None:
    """Return the cassettes folder that `--recprompt-accepted` stands for, if that is given."""
    if not (other := config.getoption("recprompt_accepted")):
        return None
    folder: Path = config.invocation_params.dir / other
    return folder / CASSETTES if (folder / CASSETTES).is_dir() else folder


def shortened(config: pytest.Config, text: object) -> str:
    """Return the text, with its paths relative to where pytest was started."""
    here = re.escape(f"{config.invocation_params.dir}{os.sep}")
    return re.sub(rf"(?<![^\s'\"(=]){here}", "", str(text))  # only where a path starts


def print_section(terminal: pytest.TerminalReporter, title: str, lines: Sequence[str]) -> None:
    """Print lines under a title, unless there are none. Verdicts and errors are coloured."""
    if lines:
        terminal.section(title)
    for line in lines:
        is_bad = line.startswith(("fail: ", "inconclusive: ", "error: "))
        terminal.line(printable(line), red=is_bad, green=line.startswith("pass: "))


def command(item: pytest.Item, *options: str) -> str:
    """Return the command that runs one test, from where pytest was started."""
    config = item.config
    here = config.invocation_params.dir
    test = f"{os.path.relpath(item.path, here)}::{item.nodeid.partition('::')[2]}"
    words = ["pytest", test, *options]
    # All of these decide where the cassettes are. With no configuration file, so do the arguments.
    overrides = config.getoption("override_ini") or ()
    words += [f"--override-ini={given}" for given in overrides if given.startswith(CASSETTES_KEY)]
    if config.getoption("inifilename"):
        words += ["-c", config.getoption("inifilename")]
    if config.getoption("rootdir") or (not config.inipath and config.rootpath != here):
        words.append(f"--rootdir={os.path.relpath(config.rootpath, here)}")
    return shell_command(words)
