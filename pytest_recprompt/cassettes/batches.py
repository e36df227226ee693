"""A model's pending batches, and the replies of ended ones that no cassette has taken yet."""

from collections.abc import Container
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from pytest_recprompt.cassettes.calls import Call, Header, read_calls, write_calls
from pytest_recprompt.files import file_lock, json_line, path_name, read_record, write_whole

FORMAT = 1

_FOLDER = ".batches"


class PendingCall(msgspec.Struct, frozen=True, array_like=True):
    """What it takes to store and charge a call's reply, once its batch has ended."""

    tokens: tuple[float, float]
    """The estimated input and output tokens."""
    options: tuple[str, ...]
    """The options of a `chat.choose`."""
    variant: str = ""
    """A digest of the model with the call's settings."""
    defaults: tuple[str, ...] = ()
    """The names of the settings that we chose, which that variant may refuse."""


class PendingBatch(msgspec.Struct, kw_only=True):
    """A batch's record, with no text and no secret. It is saved before the batch is created."""

    format: int = FORMAT
    name: str
    """A random name, which is part of every request's `custom_id`."""
    id: str | None = None
    """The provider's id for the batch, or None until its answer has come."""
    provider: str
    model_id: str
    address: str
    """A digest that tells apart models of one name."""
    marker: str
    """The upload's id, or the previous batch's, by which this batch is found if its id is lost."""
    usd: float
    """What it is expected to cost."""
    reserved: float = 0.0
    """What a budget sets aside for it."""
    calls: dict[str, PendingCall]


class BatchFolder:
    """The files of one model's batches. Hold the `lock` while changing them."""

    def __init__(self, cassettes: Path, model: str) -> None:
        self._root = cassettes / _FOLDER
        self._pending = self._root / "pending" / path_name(model)
        # Where `CallCache` looks, so that any later recording copies these and buys none.
        self._replies = self._root / "replies" / path_name(model)
        self._seen: dict[Path, PendingBatch] = {}

    def lock(self) -> AbstractContextManager[None]:
        return file_lock(self._pending)

    def path(self, batch: PendingBatch) -> Path:
        return self._pending / f"{batch.name}.json"

    def pending(self) -> list[PendingBatch]:
        """Return every batch seen so far. One that has ended may have replies that nobody read."""
        for path in sorted(self._pending.glob("*.json")):
            if path not in self._seen:
                with suppress(FileNotFoundError):
                    text = path.read_text("utf-8", "replace")
                    self._seen[path] = read_record(text, PendingBatch, FORMAT, str(path))
        return list(self._seen.values())

    def save(self, batch: PendingBatch) -> None:
        write_whole(self._root / ".gitignore", [b"*\n"])
        write_whole(self.path(batch), [json_line(msgspec.to_builtins(batch))])

    def end(self, batch: PendingBatch, calls: list[Call]) -> None:
        """Keep an ended batch's calls until a cassette takes them, and delete its record."""
        if calls:
            write_calls(self._replies / f"{batch.name}.partial", Header(), calls)
        self.path(batch).unlink(missing_ok=True)

    def knows(self, fact: str) -> bool:
        """Return whether an earlier batch showed this fact about the model's server."""
        return (self._pending / f".{fact}").exists()

    def note(self, fact: str, *, holds: bool = True) -> None:
        if holds:
            (self._pending / f".{fact}").touch()
        else:
            (self._pending / f".{fact}").unlink(missing_ok=True)

    def drop_replies(self, stored: Container[str]) -> None:
        """Drop the replies with these keys, which cassettes now have."""
        for path in self._replies.glob("*.partial"):
            if rest := [call for call in read_calls(path).calls if call.key not in stored]:
                write_calls(path, Header(), rest)
            else:
                path.unlink()


def pending_files(cassettes: Path) -> list[Path]:
    return sorted(cassettes.glob(f"{_FOLDER}/pending/*/*.json"))
