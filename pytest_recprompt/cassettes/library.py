"""Every recording of a project, so that no call is bought a second time."""

import threading
from pathlib import Path

import msgspec

from pytest_recprompt.cassettes.calls import Call, Recording, read_recording


class Library:
    """A key covers the model's name, so only that model's folders can hold a call."""

    def __init__(self, cassettes: Path) -> None:
        self._cassettes = cassettes
        self._read: dict[Path, tuple[tuple[int, int], Recording]] = {}

    def recordings(self, model_folder: str) -> dict[Path, Recording]:
        found = {}
        for kind in ("jsonl", "partial"):
            for path in sorted(self._cassettes.glob(f"*/*/{model_folder}/*.{kind}")):
                try:
                    status = path.stat()
                except FileNotFoundError:  # another worker has just moved it
                    continue
                version = status.st_mtime_ns, status.st_size
                if path not in self._read or self._read[path][0] != version:
                    self._read[path] = version, read_recording(path)
                found[path] = self._read[path][1]
        return found


class Shelf:
    """One cell's view of the library. It is read when the cell first misses a call."""

    def __init__(self, library: Library, cassette: Path) -> None:
        self.own = cassette
        self._library = library
        self._reading = threading.Lock()
        self._recordings: dict[Path, Recording] | None = None
        self._calls: dict[str, Call] = {}

    def recordings(self) -> dict[Path, Recording]:
        with self._reading:
            if self._recordings is None:
                self._recordings = self._library.recordings(self.own.parent.name)
                for recording in reversed(self._recordings.values()):
                    self._calls |= {call.key: call for call in reversed(recording.calls)}
            return self._recordings

    def find(self, key: str) -> Call | None:
        self.recordings()
        call = self._calls.get(key)
        # Whether it ends a problem is for this cell's parser to say.
        return call and msgspec.structs.replace(call, last=False)
