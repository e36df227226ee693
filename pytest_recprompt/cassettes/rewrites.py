"""Which cassettes an unfinished rewrite has replaced, so that going on does not buy them again."""

from pathlib import Path

from pytest_recprompt.files import file_lock, read_lines, write_whole

JOURNAL = ".rewriting"


class Rewrites:
    """It lives on the controller. A cassette is named by its path inside the cassettes' folder."""

    def __init__(self, cassettes: Path) -> None:
        self.path = cassettes / JOURNAL
        self._begun: set[str] = set()
        self._finished: set[str] = set()
        self._resumed: set[str] = set()

    @property
    def resumed(self) -> int:
        return len(self._resumed)

    def replaced(self) -> list[str]:
        return [line for line in read_lines(self.path) if line] if self.path.exists() else []

    def begin(self, cassette: str) -> bool:
        """Whether it is still to be replaced."""
        is_replaced = cassette in self.replaced()
        if is_replaced and cassette not in self._begun:
            self._resumed.add(cassette)
        self._begun.add(cassette)
        return not is_replaced

    def finish(self, cassette: str) -> None:
        with file_lock(self.path):
            self._write({*self.replaced(), cassette})
        self._finished.add(cassette)

    def close(self) -> None:
        """Once every cassette of the run is whole, the next rewrite starts afresh."""
        if self._begun and self._begun == self._finished:
            with file_lock(self.path):
                self._write(set(self.replaced()) - self._finished)

    def _write(self, cassettes: set[str]) -> None:
        if cassettes:
            write_whole(self.path, [f"{name}\n".encode() for name in sorted(cassettes)])
        else:
            self.path.unlink(missing_ok=True)
