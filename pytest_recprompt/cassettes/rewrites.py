"""Recording a cassette anew: it grows in a partial file, so it can resume and loses nothing."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_recprompt.cassettes.calls import read_calls
from pytest_recprompt.cassettes.cassette import Cassette, WritableCassette
from pytest_recprompt.errors import warn
from pytest_recprompt.files import file_lock, read_lines, write_whole
from pytest_recprompt.text import count, printable


class RewriteJournal:
    """The cassettes that an unfinished rewrite has replaced, so that resuming skips them.

    It lives on the controller, and knows a cassette by `journal_entry`.
    """

    def __init__(self, cassettes: Path) -> None:
        self.path = cassettes / ".rewriting"
        self.resumed: set[str] = set()
        self._begun: set[str] = set()
        self._finished: set[str] = set()

    def has(self, name: str, digest: str) -> bool:
        """Return whether the cassette is replaced. One that git has since restored is not."""
        return self._read().get(name) == digest

    def begin(self, name: str, digest: str) -> bool:
        """Note that this run wants a cassette anew. Return whether it is still to be replaced."""
        if (is_replaced := self.has(name, digest)) and name not in self._begun:
            self.resumed.add(name)
        self._begun.add(name)
        return not is_replaced

    def finish(self, name: str, digest: str) -> None:
        with file_lock(self.path):
            self._write(self._read() | {name: digest})
        self._finished.add(name)

    def close(self) -> None:
        """Forget the run's cassettes if all are finished, so the next rewrite starts afresh."""
        if self._begun and self._begun == self._finished:
            with file_lock(self.path):
                self._write({k: v for k, v in self._read().items() if k not in self._finished})

    def _read(self) -> dict[str, str]:
        lines = read_lines(self.path) if self.path.exists() else []
        return {words[0]: words[1] for line in lines if len(words := line.split()) == 2}

    def _write(self, digests: dict[str, str]) -> None:
        if digests:
            write_whole(self.path, [f"{k} {v}\n".encode() for k, v in sorted(digests.items())])
        else:
            self.path.unlink(missing_ok=True)


def journal_entry(path: Path) -> tuple[str, str]:
    """Return a name for a cassette that every machine agrees on, and a digest of its content."""
    content = path.read_bytes() if path.exists() else b""
    return "/".join(path.with_suffix(".jsonl").parts[-4:]), hashlib.sha256(content).hexdigest()


def as_recording_would_find(path: Path, journal: RewriteJournal | None) -> Cassette:
    """Return the calls that recording would not buy. Only a rewrite has a journal."""
    cassette = Cassette(path if not journal or journal.has(*journal_entry(path)) else None)
    for call in read_calls(_partial(path)).calls:
        cassette.add(call)
    return cassette


@contextmanager
def adding_to(path: Path) -> Iterator[WritableCassette]:
    """Open a cassette for the calls that it lacks, some of which a rewrite may have bought."""
    with file_lock(path), WritableCassette(path) as cassette:
        bought = read_calls(_partial(path)).calls
        missing = [call for call in bought if call.key not in cassette]
        for call in missing:
            cassette.add(call)
        if len(missing) == len(bought):
            _partial(path).unlink(missing_ok=True)
        yield cassette


@contextmanager
def rewriting(
    path: Path, journal: RewriteJournal, *, keep_rest: bool
) -> Iterator[WritableCassette]:
    """Open a cassette that replaces the old one once it is whole.

    With `keep_rest`, the old calls that were not bought again stay. They also stay if nothing was
    bought, as when a ranker in a notebook answers from a cache that an earlier run filled.
    """
    with file_lock(path):
        is_due = journal.begin(*journal_entry(path)) or _partial(path).exists()
        target, stored = _partial(path) if is_due else path, read_calls(path)
        old = stored.calls
        number = max([call.rewrite + is_due for call in old], default=0)
        with WritableCassette(target, number) as cassette:
            yield cassette
            if bought_nothing := not cassette.calls:
                cassette.header = stored.header
            if keep_rest or bought_nothing:
                cassette.keep([call for call in old if call.key not in cassette])
        journal.finish(*journal_entry(target))  # first, so that no crash hides a finished cassette
        if target.exists():
            target.replace(path)
        else:
            path.unlink(missing_ok=True)
    if bought_nothing and old:
        message = (
            f"The rewrite made no call, so {path} keeps its {count(len(old), 'call')}. If your "
            "code answered from a cache of its own, clear that and rewrite again. If it no longer "
            "makes calls, delete the file."
        )
        warn(printable(message))


def _partial(path: Path) -> Path:
    return path.with_suffix(".partial")
