"""A cell's cassette: its recorded calls, by their keys.

It holds model calls and not HTTP traffic. So replay needs no credential and no litellm, costs a
dict look-up, and never stores a header or an outage.
"""

import copy
import hashlib
import os
import tempfile
import threading
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from pytest_recprompt.cassettes.calls import (
    Call,
    CassetteFile,
    Header,
    append_call,
    by_key,
    prepare_to_append,
    read_calls,
    replies_by_key,
    write_calls,
)
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import file_lock, json_line, path_name

_NO_MODEL = "+rankers"  # no model's name is escaped to this
_SPARE_BYTES = 2**20


class DiskError(RecpromptError):
    """A reply cannot be stored, so nothing more should be bought."""


class Cassette:
    """The calls in a file, or no calls if there is no path. Added calls stay in memory."""

    def __init__(self, path: Path | None = None) -> None:
        stored = read_calls(path) if path else CassetteFile(Header(), [], False)
        self.header, self.calls, self.has_conflict = stored
        self.played: set[str] = set()
        self._index: MutableMapping[str, Call] = by_key(self.calls)
        groups = replies_by_key(self.calls) if len(self._index) < len(self.calls) else []
        self._merged = {replies[0].key: replies for replies in groups if len(replies) > 1}
        """The replies of each key that has several, in the order of a merge's sides."""
        self._sides = [
            {key: replies[min(side, len(replies) - 1)] for key, replies in self._merged.items()}
            for side in range(max(map(len, self._merged.values()), default=0))
        ]
        self._played_merged: set[Call] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._index

    def get(self, key: str) -> Call | None:
        self.played.add(key)
        if key in self._merged:
            self._played_merged.add(self._index[key])
        return self._index.get(key)

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self._index.setdefault(call.key, call)

    def views(self) -> Iterator["Cassette"]:
        """After a merge, yield the cassette as it usually plays, and then as each side had it.

        A view is only for reading. Its calls count as played once it is given to `mark_played`.
        """
        for side in [{}, *self._sides] if self._sides else []:
            view = copy.copy(self)
            view._index, view._sides = ChainMap(side, self._index), []
            view.played, view._played_merged = set(), set()
            yield view

    def mark_played(self, view: "Cassette") -> None:
        self.played |= view.played
        self._played_merged |= view._played_merged

    def unplayed(self) -> list[str]:
        return [key for key in self._index if key not in self.played]

    def superseded(self) -> list[str]:
        """Return the ids, for `prune`, of merged replies whose key played another reply."""
        merged = (call for key in self.played & self._merged.keys() for call in self._merged[key])
        return sorted(_reply_id(call) for call in merged if call not in self._played_merged)

    def ambiguous(self) -> int:
        """Return how many keys have two different replies, as after a merge."""
        texts = ({(call.reply, call.logprobs) for call in calls} for calls in self._merged.values())
        return sum(len(replies) > 1 for replies in texts)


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
        """Sort the file, unless an error may have left calls in flight. Delete an empty one."""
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
    """Return the stems of the file names of all the rankers' cassettes."""
    return {path.stem for path in folder.glob(f"*/*/{_NO_MODEL}/*.jsonl")}


def prune(path: Path, unused: Collection[str]) -> int:
    """Drop the calls with these keys or these ids of replies, and return how many were dropped."""
    with file_lock(path):
        header, calls, _ = read_calls(path)
        needed = (call for call in dict.fromkeys(calls) if call.key not in unused)
        kept = [call for call in needed if _reply_id(call) not in unused]
        if calls:
            write_calls(path, header, kept)
    return len(calls) - len(kept)


def _reply_id(call: Call) -> str:
    """Return a name for one of the replies that share a key."""
    return hashlib.sha256(json_line(msgspec.to_builtins(call))).hexdigest()
