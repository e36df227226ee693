"""Fixtures for the tests of batches."""

from contextlib import contextmanager

import pytest
from batch_server import BatchServer

from pytest_recprompt.engine.batching import queue, rounds

every_provider = pytest.mark.parametrize(
    "api", ["openai", "azure", "hosted_vllm", "anthropic"], indirect=True
)
both_protocols = pytest.mark.parametrize("api", ["openai", "anthropic"], indirect=True)


@pytest.fixture
def api(request, monkeypatch):
    """A simulated provider, by default OpenAI, that is polled with hardly a wait."""
    monkeypatch.setattr(rounds, "_FIRST_WAIT", 0.001)
    monkeypatch.setattr(rounds, "_LONGEST_WAIT", 0.01)
    monkeypatch.setattr(queue, "_SECONDS_TO_APPEAR", 0)
    monkeypatch.setattr(queue, "_MORE_A_REQUEST", 0)
    monkeypatch.setattr("pytest_recprompt.llm.batches.openai_api._FIRST_WAIT", 0.001)
    with BatchServer(getattr(request, "param", "openai")) as server:
        yield server


@contextmanager
def ctrl_c_while_waiting():
    def interrupt(seconds):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "sleep", interrupt)
        yield


def leave_pending(lab, study, **options):
    with ctrl_c_while_waiting(), pytest.raises(KeyboardInterrupt):
        lab.run(study, batch=True, **options)


def left_files(lab):
    return sorted(path.suffix for path in lab.path.glob("cassettes/.batches/*/*/[!.]*"))
