"""A model's pending batches, and the replies of ended ones that no cassette has taken yet."""

from collections.abc import Container, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from pytest_recprompt.cassettes.calls import Call, Header, read_calls, write_calls
from pytest_recprompt.files import file_lock, json_line, path_name, read_record, write_whole

FORMAT = 1

_FOLDER = ".batches"


class Asked(msgspec.Struct, frozen=True, array_like=True):
    tokens: tuple[float, float]
    """The estimate of input and output."""
    options: tuple[str, ...]
    """Those of a `chat.choose`."""


class PendingBatch(msgspec.Struct, kw_only=True):
    """It is on disk before the provider is asked to create it. It has no text and no secret."""

    format: int = FORMAT
    name: str
    """Random, and part of every request's `custom_id`."""
    id: str | None = None
    """The provider's, once it has been heard."""
    provider: str
    model_id: str
    address: str
    """A digest that tells apart models of one name."""
    marker: str
    """What the batch is found by if its id is lost."""
    usd: float
    """What it is expected to cost."""
    reserved: float = 0.0
    """What a budget sets aside for it."""
    calls: dict[str, Asked]


class BatchFolder:
    """Whoever changes it holds its `lock`."""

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
        """All that this object has ever found, as their replies may be too new for a cache."""
        for path in sorted(self._pending.glob("*.json")):
            if path not in self._seen:
                with suppress(FileNotFoundError):
                    text = path.read_text("utf-8", "replace")
                    self._seen[path] = read_record(text, PendingBatch, FORMAT, str(path))
        return list(self._seen.values())

    def save(self, batch: PendingBatch) -> None:
        write_whole(self._root / ".gitignore", [b"*\n"])
        write_whole(self.path(batch), [json_line(msgspec.to_builtins(batch))])

    def end(self, batch: PendingBatch, replies: Iterable[Call]) -> None:
        if calls := list(replies):
            write_calls(self._replies / f"{batch.name}.partial", Header(), calls)
        self.path(batch).unlink(missing_ok=True)

    def gives_logprobs(self, address: str) -> bool:
        """Return whether the last batch that asked this address for logprobs came with them."""
        return self._logprobs_note(address).exists()

    def note_logprobs(self, address: str, *, were_given: bool) -> None:
        if were_given:
            self._logprobs_note(address).touch()
        else:
            self._logprobs_note(address).unlink(missing_ok=True)

    def _logprobs_note(self, address: str) -> Path:
        return self._pending / f".{address}.logprobs"

    def drop_replies(self, stored: Container[str]) -> None:
        """Drop the replies with these keys, which cassettes now have."""
        for path in self._replies.glob("*.partial"):
            if rest := [call for call in read_calls(path).calls if call.key not in stored]:
                write_calls(path, Header(), rest)
            else:
                path.unlink()


def pending_files(cassettes: Path) -> list[Path]:
    return sorted(cassettes.glob(f"{_FOLDER}/pending/*/*.json"))
