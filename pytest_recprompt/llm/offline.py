"""Importing litellm so that it fetches nothing and loads no .env file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

SWITCHES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}


@contextmanager
def offline_switches() -> Iterator[None]:
    """Set those of litellm's switches that the user has not set, and unset them afterwards."""
    added = {name: value for name, value in SWITCHES.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
