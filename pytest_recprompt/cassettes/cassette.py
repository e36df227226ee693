"""A cell's cassette: vcrpy's, at the level of model calls and not of HTTP.

A request is a call's key. So replay needs no credential and no litellm, costs a dict look-up, and
never stores a header or an outage.
"""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Self

from vcr.cassette import Cassette
from vcr.record_mode import RecordMode

from pytest_recprompt.cassettes import calls
from pytest_recprompt.cassettes.calls import Call, Header
from pytest_recprompt.errors import RecpromptError

_SPARE_BYTES = 2**20


class CallCassette(Cassette):  # type: ignore[misc]  # vcrpy has no types
    def __init__(self, path: Path, record_mode: RecordMode) -> None:
        super().__init__(
            path, persister=SimpleNamespace(load_cassette=self._read), record_mode=record_mode
        )
        self.header = Header()
        self.has_conflict = False
        self.played: set[str] = set()
        self._index: dict[str, Call] = {}
        self._writing = threading.Lock()
        self._spare: IO[bytes] | None = None

    @classmethod
    def replay(cls, path: Path) -> Self:
        cassette: Self = cls.load(path=path, record_mode=RecordMode.NONE)
        return cassette

    def _read(self, path: Path, serializer: object) -> tuple[list[str], list[Call]]:
        self.header, recorded, self.has_conflict = calls.read_recording(path)
        return [call.key for call in recorded], recorded

    def __contains__(self, request: str) -> bool:
        return request in self._index

    def append(self, request: str, response: Call) -> None:
        self.data.append((request, response))
        self._index.setdefault(request, response)

    def play_response(self, request: str) -> Call:
        self.played.add(request)
        return self._index[request]

    def hold_room(self) -> None:
        """Set disk space aside for the replies that are in flight when the disk fills up."""
        with self._writing, self._storing():
            if not self._spare:
                self._spare = tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115
                self._spare.write(os.urandom(_SPARE_BYTES))  # zeros could be compressed away
                self._spare.flush()

    def record(self, call: Call) -> None:
        """Store a call on disk at once, where vcrpy would wait for the end."""
        if self.write_protected:  # a rehearsal
            return self.append(call.key, call)
        with self._writing, self._storing():
            try:
                calls.append_call(self.path, call)
            except OSError:
                self.give_room_back()
                calls.append_call(self.path, call)
                raise
            finally:
                self.append(call.key, call)
        return None

    def give_room_back(self) -> None:
        if self._spare:
            with suppress(OSError):
                self._spare.close()

    @contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.give_room_back()
            raise DiskError(f"{self.path}: cannot store more replies: {error.strerror}.") from None

    def prune(self) -> int:
        """Keep only the calls that were played, and say how many went."""
        calls.write_calls(self.path, self.header, [self._index[key] for key in self.played])
        return len(self.data) - len(self.played)


class DiskError(RecpromptError):
    """A reply cannot be stored, so nothing more should be bought."""


@contextmanager
def recording(path: Path, *, anew: bool) -> Iterator[CallCassette]:
    """Hold the file's lock around this. A rewrite ends by moving `partial_path` into place."""
    # A rewrite grows beside the old recording, so it can be resumed and loses nothing.
    target = partial_path(path) if anew else path
    cassette = CallCassette.load(path=target, record_mode=RecordMode.NEW_EPISODES)
    calls.prepare_to_append(target)
    if not anew:
        _take_over(partial_path(path), cassette)
    try:
        yield cassette
    except BaseException:
        if not len(cassette):
            target.unlink(missing_ok=True)
        raise
    finally:
        cassette.give_room_back()
    calls.write_calls(target, cassette.header, cassette.responses)


def partial_path(path: Path) -> Path:
    return path.with_suffix(".partial")


def _take_over(partial: Path, cassette: CallCassette) -> None:
    """An unfinished rewrite may have bought calls that the cassette lacks."""
    bought = calls.read_recording(partial).calls
    missing = [call for call in bought if call.key not in cassette]
    for call in missing:
        cassette.record(call)
    if len(missing) == len(bought):
        partial.unlink(missing_ok=True)
