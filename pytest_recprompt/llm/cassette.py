"""A cell's cassette: vcrpy's, at the level of model calls and not of HTTP.

A request is a call's key. So replay needs no credential and no litellm, costs a dict look-up, and
never stores a header or an outage.
"""

import hashlib
import json
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from vcr.cassette import Cassette
from vcr.record_mode import RecordMode

from pytest_recprompt.llm import calls
from pytest_recprompt.llm.calls import Call
from pytest_recprompt.llm.key import generation_settings
from pytest_recprompt.llm.model import Model
from pytest_recprompt.prompts.chat import Message


class _JsonLinesPersister:
    @staticmethod
    def load_cassette(path: Path, serializer: object) -> tuple[list[str], list[Call]]:
        recorded = calls.read_calls(path)
        return [call.key for call in recorded], recorded


class CallCassette(Cassette):  # type: ignore[misc]  # vcrpy has no types
    def __init__(self, path: Path, record_mode: RecordMode) -> None:
        super().__init__(path, persister=_JsonLinesPersister, record_mode=record_mode)
        self._index: dict[str, Call] = {}
        self._writing = threading.Lock()
        self._header: dict[str, Any] | None = None

    def __contains__(self, request: str) -> bool:
        return request in self._index

    def append(self, request: str, response: Call) -> None:
        self.data.append((request, response))
        self._index.setdefault(request, response)

    def play_response(self, request: str) -> Call:
        return self._index[request]

    def record(self, call: Call) -> None:
        """Store a call on disk at once, where vcrpy would wait for the end."""
        with self._writing:
            calls.append_call(self.path, call)
            self.append(call.key, call)

    def describe(self, model: Model, user: str, requests: Sequence[Sequence[Message]]) -> None:
        """Keep the model and one problem's requests, so that a later change can be shown."""
        settings = {
            # Text may be a credential under a name that we do not know.
            name: value if isinstance(value, int | float) else _fingerprint(value)
            for name, value in generation_settings(model._settings).items()
        }
        self._header = {
            "model": {"name": model.name, "id": model.id, "revision": model.revision},
            "settings": settings,
            "user": user,
            "requests": requests,
        }

    def sort(self) -> None:
        calls.write_calls(self.path, self._header or {}, self.responses)


@contextmanager
def open_cassette(path: Path, mode: str, run_started: float) -> Iterator[CallCassette]:
    if mode == "none":
        yield CallCassette.load(path=path, record_mode=RecordMode.NONE)
        return
    with cassette_lock(path):
        # Another test of the same cell may have rewritten it in this very run.
        fresh = path.exists() and run_started <= path.stat().st_mtime <= time.time()
        # A rewrite grows beside the old recording, so it can be resumed and loses nothing.
        partial = path.with_suffix(".partial")
        target = partial if mode == "rewrite" and not fresh else path
        cassette = CallCassette.load(path=target, record_mode=RecordMode.NEW_EPISODES)
        calls.prepare_to_append(target)
        if target == path:
            _take_over(partial, cassette)
        try:
            yield cassette
        except BaseException:
            if not len(cassette):
                target.unlink()
            raise
        cassette.sort()
        target.replace(path)


def _take_over(partial: Path, cassette: CallCassette) -> None:
    """An unfinished rewrite may have bought calls that the cassette lacks."""
    bought = calls.read_calls(partial)
    missing = [call for call in bought if call.key not in cassette]
    for call in missing:
        cassette.record(call)
    if len(missing) == len(bought):
        partial.unlink(missing_ok=True)


def cassette_lock(path: Path) -> BaseFileLock:
    """Whoever comes second waits, and then replays what the first one bought."""
    # Lock files stay behind, so they are kept out of the folder that users commit.
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]
    return FileLock(Path(tempfile.gettempdir(), f"recprompt-{name}.lock"))


def _fingerprint(value: object) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
