"""Calls that other cells have or are buying, so that none is bought a second time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import Call, CassetteFile, by_key, parse_calls
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import file_lock, path_name

WAIT, YOURS = "wait", "yours"

_LONGEST_WAIT = 0.2  # seconds
_SUFFIXES = ".jsonl", ".partial"


class _Bookmark(NamedTuple):
    """How far a file has been read."""

    inode: int
    version: tuple[int, int]
    """The file's time and size."""
    last_line: bytes
    last_line_start: int


class CallCache:
    """The calls in one model's cassettes, of every study. A key covers the model's name."""

    def __init__(self, cassettes: Path, model: str) -> None:
        self._cassettes, self._model_folder = cassettes, path_name(model)
        self._files: dict[Path, CassetteFile] = {}
        self._bookmarks: dict[Path, _Bookmark] = {}
        self._calls: dict[str, Call] = {}
        self._reading = threading.Lock()
        self._read_at: int | None = None

    def get(self, key: str) -> Call | None:
        """Return the call, if a cassette had it when the files were last read."""
        self._refresh()
        call = self._calls.get(key)
        # Whether it ends a problem is for this cell's parser to say.
        return call and replace(call, last=False, rewrite=0)

    @contextmanager
    def claim(self, key: str) -> Iterator[Call | None]:
        """Keep other runs from buying a call during the block. Yield it if one of them has."""
        with file_lock(self._cassettes / key):
            self._refresh(since=time.perf_counter_ns())
            yield self.get(key)

    def files(self) -> dict[Path, CassetteFile]:
        self._refresh()
        with self._reading:
            return {path: file._replace(calls=[*file.calls]) for path, file in self._files.items()}

    def _refresh(self, since: int | None = None) -> None:
        """Read the files, unless they have been read, and that began after the time `since`."""
        with self._reading:
            if self._read_at is not None and (since is None or since < self._read_at):
                return
            self._read_at = time.perf_counter_ns()
            for suffix in _SUFFIXES:
                for path in sorted(self._cassettes.glob(f"*/*/{self._model_folder}/*{suffix}")):
                    # A file that was just moved, or is damaged, is for its own cell to report.
                    with suppress(OSError, RecpromptError):
                        self._read(path)

    def _read(self, path: Path) -> None:
        """Read what is new in a file. One that is being recorded only grows at its end."""
        status, mark = path.stat(), self._bookmarks.get(path)
        version = status.st_mtime_ns, status.st_size
        if mark and (mark.inode, mark.version) == (status.st_ino, version):
            return
        with path.open("rb") as file:
            start = 0
            if mark and mark.inode == status.st_ino and path in self._files:
                file.seek(mark.last_line_start)
                start = mark.last_line_start if file.readline() == mark.last_line else 0
            file.seek(start)
            content = file.read()
        end = content.rfind(b"\n") + 1
        last = content.rfind(b"\n", 0, max(end - 1, 0)) + 1
        self._bookmarks[path] = _Bookmark(status.st_ino, version, content[last:end], start + last)
        if mark and start:
            new = parse_calls(content.removeprefix(mark.last_line), path)
            self._files[path].calls.extend(new.calls)
        else:
            new = self._files[path] = parse_calls(content, path)
        for key, call in by_key(new.calls).items():
            self._calls.setdefault(key, call)


class Purchases:
    """The calls that this run has bought or is buying.

    Workers on other machines have no files in common, so they ask this before a `CallCache`. It
    lives on the controller, so it takes and returns plain data, and never waits for long.
    """

    def __init__(self) -> None:
        self.reused = 0
        self._changed = threading.Condition()
        self._buyers: dict[str, str] = {}
        self._calls: dict[str, dict[str, Any]] = {}
        self._gone: set[str] = set()

    def claim(self, worker: str, key: str) -> dict[str, Any] | str:
        """Return the call if this run has it, YOURS if this worker is to buy it, or else WAIT."""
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
