"""A cell's cassette: its recorded calls, by their keys.

It holds model calls and not HTTP traffic. So replay needs no credential and no litellm, costs a
dict look-up, and never stores a header or an outage.
"""

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import (
    Call,
    CassetteFile,
    Header,
    append_call,
    by_key,
    prepare_to_append,
    read_calls,
    write_calls,
)
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import file_lock, path_name

_NO_MODEL = "+rankers"  # no model's name is escaped to this
_SPARE_BYTES = 2**20


class DiskError(RecpromptError):
    """A reply cannot be stored, so nothing more should be bought."""


class Cassette:
    """The calls of a file, or of none. Calls that are added stay in memory."""

    def __init__(self, path: Path | None = None) -> None:
        stored = read_calls(path) if path else CassetteFile(Header(), [], False)
        self.header, self.calls, self.has_conflict = stored
        self.played: set[str] = set()
        self._index = by_key(self.calls)

    def __contains__(self, key: str) -> bool:
        return key in self._index

    def get(self, key: str) -> Call | None:
        self.played.add(key)
        return self._index.get(key)

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self._index.setdefault(call.key, call)

    def unplayed(self) -> list[str]:
        return [key for key in self._index if key not in self.played]

    def ambiguous(self) -> int:
        """How many keys have two different replies, as after a merge."""
        if len(self.calls) == len(self._index):
            return 0
        replies = {(call.key, call.reply, call.logprobs) for call in self.calls}
        return sum(count > 1 for count in Counter(key for key, *_ in replies).values())


class WritableCassette(Cassette):
    """A cassette that puts each call on disk as it is added. Hold the file's lock meanwhile."""

    def __init__(self, path: Path, rewrite: int = 0) -> None:
        super().__init__(path)
        self.path = path
        self._rewrite = rewrite
        self._writing = threading.Lock()
        self._spare: IO[bytes] | None = None
        prepare_to_append(path)

    def add(self, call: Call) -> None:
        call = replace(call, rewrite=self._rewrite)
        with self._writing, self._storing():
            try:
                append_call(self.path, call)
            except OSError:
                self._free_space()
                append_call(self.path, call)
                raise
            finally:
                super().add(call)

    def keep(self, calls: Iterable[Call]) -> None:
        """Add older calls as they are. They reach the disk when the cassette is closed."""
        for call in calls:
            super().add(call)

    def reserve_space(self) -> None:
        """Set disk space aside for the replies that are in flight when the disk fills up."""
        with self._writing, self._storing():
            if not self._spare:
                self._spare = tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115
                self._spare.write(os.urandom(_SPARE_BYTES))  # zeros could be compressed away
                self._spare.flush()

    def __enter__(self) -> "WritableCassette":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Sort the file, unless an error may have left calls in flight. An empty one goes."""
        self._free_space()
        if not self.calls:
            self.path.unlink(missing_ok=True)
        elif not error:
            write_calls(self.path, self.header, self.calls)
            self.has_conflict = False

    def _free_space(self) -> None:
        if self._spare:
            with suppress(OSError):
                self._spare.close()

    @contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._free_space()
            raise DiskError(f"{self.path}: cannot store more replies: {error.strerror}.") from None


def cassette_path(folder: Path, study: str, prompt: str, model: str | None, dataset: str) -> Path:
    parts = path_name(study), path_name(dataset), model_folder(model), f"{path_name(prompt)}.jsonl"
    return folder.joinpath(*parts)


def model_folder(model: str | None) -> str:
    return path_name(model) if model else _NO_MODEL


def recorded_rankers(folder: Path) -> set[str]:
    """The file names, less their endings, of all the rankers' cassettes."""
    return {path.stem for path in folder.glob(f"*/*/{_NO_MODEL}/*.jsonl")}


def prune(path: Path, unused: Collection[str]) -> int:
    """Drop the calls with these keys, and replies that never play. Returns how many went."""
    with file_lock(path):
        header, calls, _ = read_calls(path)
        kept = [call for key, call in by_key(calls).items() if key not in unused]
        if calls:
            write_calls(path, header, kept)
    return len(calls) - len(kept)
