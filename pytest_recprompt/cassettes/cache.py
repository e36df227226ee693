"""Calls that other cells have or are buying, so that none is bought a second time."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, CassetteFile, by_key, read_calls
from pytest_recprompt.errors import RecpromptError

WAIT, YOURS = "wait", "yours"

_FRESH_FOR, _LONGEST_WAIT = 30, 0.2  # seconds


class CallCache:
    """The calls in one model's cassettes, of every study. A key covers the model's name."""

    def __init__(self, cassettes: Path, model_folder: str) -> None:
        self._cassettes, self._model_folder = cassettes, model_folder
        self._files: dict[Path, CassetteFile] = {}
        self._versions: dict[Path, tuple[int, int]] = {}
        self._calls: dict[str, Call] = {}
        self._reading = threading.Lock()
        self._stale_at = 0.0

    def get(self, key: str) -> Call | None:
        self._refresh()
        call = self._calls.get(key)
        # Whether it ends a problem is for this cell's parser to say.
        return call and replace(call, last=False, rewrite=0)

    def files(self) -> dict[Path, CassetteFile]:
        self._refresh()
        with self._reading:
            return dict(self._files)

    def _refresh(self) -> None:
        """Only other runs' calls can be new: `Purchases` has this run's."""
        with self._reading:
            if time.monotonic() < self._stale_at:
                return
            for kind in ("jsonl", "partial"):
                for path in sorted(self._cassettes.glob(f"*/*/{self._model_folder}/*.{kind}")):
                    # A file that was just moved, or is damaged, is for its own cell to report.
                    with suppress(FileNotFoundError, RecpromptError):
                        self._read(path)
            self._stale_at = time.monotonic() + _FRESH_FOR

    def _read(self, path: Path) -> None:
        status = path.stat()
        if self._versions.get(path) != (version := (status.st_mtime_ns, status.st_size)):
            self._versions[path] = version
            self._files[path] = read_calls(path)
            for key, call in by_key(self._files[path].calls).items():
                self._calls.setdefault(key, call)


class Purchases:
    """The calls that this run has bought or is buying.

    It lives on the controller, so it takes and returns plain data, and never waits for long.
    """

    def __init__(self) -> None:
        self.reused = 0
        self._changed = threading.Condition()
        self._buyers: dict[str, str] = {}
        self._calls: dict[str, dict[str, Any]] = {}
        self._gone: set[str] = set()

    def claim(self, worker: str, key: str) -> dict[str, Any] | str:
        """The call if this run has bought it, YOURS if this worker is to buy it, or else WAIT."""
        with self._changed:
            if not self._changed.wait_for(lambda: key not in self._buyers, _LONGEST_WAIT):
                return WAIT
            if key in self._calls:
                return self._calls[key]
            if worker not in self._gone:
                self._buyers[key] = worker
            return YOURS

    def release(self, key: str, call: dict[str, Any] | None) -> None:
        with self._changed:
            self._buyers.pop(key, None)
            if call:
                self._calls[key] = call
            self._changed.notify_all()

    def abandon(self, worker: str) -> None:
        """Leave the calls that a lost worker had claimed to the others."""
        with self._changed:
            self._gone.add(worker)
            for key in [key for key, buyer in self._buyers.items() if buyer == worker]:
                self.release(key, None)

    def count_reuse(self) -> None:
        with self._changed:
            self.reused += 1
