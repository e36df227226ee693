"""A raw file is one file of data, gzipped or not, or a folder of parts."""

import glob
import gzip
import io
import json
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import guess_encoding
from pytest_recprompt.prepare.raw.workspace import Workspace, quoted

MAX_LINE = 16 * 2**20
_DOWNLOAD_AGAIN = "Download it again."

_MAX_GROWTH, _ALWAYS_ALLOWED = 200, 2**28
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)
_NOT_DATA = {
    rb"\s*\Z": "the file is empty.",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the data. Run `git lfs pull`.",
    rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|!--|html|head|body|error)": (
        f"this is a web page or an error page, not the data. {_DOWNLOAD_AGAIN}"
    ),
    rb"\x80[\x02-\x05]": "this is a pickle, which could run code. Export it as CSV or Parquet.",
    rb"\xd0\xcf\x11\xe0": "this spreadsheet is old or has a password. Save it as .xlsx or CSV.",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": (
        "only gzip, zip and tar are unpacked here. Unpack this file first."
    ),
}


@dataclass(frozen=True)
class RawFile:
    name: str
    """The name for messages, such as download.zip/ratings.csv."""
    path: Path
    parts: tuple["RawFile", ...] = ()
    """A folder's files, if they are one table. `path` is then the first of them."""
    is_log: bool = False
    """Whether this file in the folder of --events is also the log."""

    def __str__(self) -> str:
        return self.name

    @property
    def short_name(self) -> str:
        return Path(self.name).name or self.name

    @property
    def sql_path(self) -> str:
        return quoted(glob.escape(str(self.path.absolute())))

    @cached_property
    def is_gzipped(self) -> bool:
        # Not by name: browsers unpack a download and leave it called .gz.
        with self.path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"

    @cached_property
    def is_workbook(self) -> bool:
        if not self.head.startswith(b"PK\x03\x04"):
            return False
        with self.open() as file, zipfile.ZipFile(file) as archive:
            return "xl/workbook.xml" in archive.namelist()

    @cached_property
    def head(self) -> bytes:
        with self.open() as file:
            return file.read(4096)

    @property
    def start(self) -> str:
        """Return the first bytes as text, by which formats are told apart."""
        return self.head.decode(json.detect_encoding(self.head), "ignore")

    @contextmanager
    def open(self, work: Workspace | None = None, step: str = "") -> Iterator[io.BufferedIOBase]:
        """Open the unzipped bytes. With a workspace, its progress bar follows the reading."""
        try:
            with self.path.open("rb") as file:
                if work:
                    size = self.path.stat().st_size or 1
                    work.begin(f"{step} {self.short_name}", lambda: file.tell() / size)
                yield gzip.GzipFile(fileobj=file) if self.is_gzipped else file
        except _DAMAGE as error:
            raise self.damaged(error) from None
        except (PermissionError, FileNotFoundError) as error:
            raise RecpromptError(f"{self}: {error.strerror}.") from None

    @contextmanager
    def open_text(self, work: Workspace, encoding: str) -> Iterator[io.TextIOWrapper]:
        try:
            with self.open(work, "Decoding") as file:
                yield io.TextIOWrapper(file, encoding)  # type: ignore[arg-type]
        except UnicodeError:
            raise RecpromptError(
                f"{self}{self._bad_line(encoding)}: this is not {encoding.removesuffix('-sig')} "
                "text. Save the whole file as UTF-8, or give the right --encoding."
            ) from None

    def _bad_line(self, encoding: str) -> str:
        """Return a colon and the number of the first line that is not in this encoding, if any."""
        with self.open() as file, suppress(UnicodeError):
            text = io.TextIOWrapper(file, encoding, "surrogateescape")  # type: ignore[type-var]
            for number, line in enumerate(text, 1):
                if re.search("[\udc80-\udcff]", line):
                    return f":{number}"
        return ""

    def find_encoding(self, work: Workspace) -> str:
        """Return the user's --encoding, or the one that a sample of the file suggests."""
        if not (found := work.encoding):
            with self.open(work, "Checking") as file:
                blocks = iter(lambda: file.read(2**20) + file.readline(MAX_LINE), b"")
                sample = [next(blocks, b""), *islice((b for b in blocks if not b.isascii()), 3)]
            found = guess_encoding(b"".join(sample), self, "If that is wrong, give --encoding.")
        return "utf-8-sig" if found == "utf-8" else found

    def check_is_data(self) -> None:
        for start, cause in _NOT_DATA.items():
            if re.match(start, self.head):
                raise RecpromptError(f"{self}: {cause}")

    def check_growth(self, unpacked: int) -> None:
        """Refuse a file that has unpacked to far more than its size, as a zip bomb does."""
        if unpacked > max(_ALWAYS_ALLOWED, _MAX_GROWTH * self.path.stat().st_size):
            raise RecpromptError(
                f"{self}: it unpacks to over {_MAX_GROWTH} times its size, which is the limit."
            )

    def damaged(self, error: object) -> RecpromptError:
        return RecpromptError(f"{self}: it is cut short or damaged ({error}). {_DOWNLOAD_AGAIN}")
