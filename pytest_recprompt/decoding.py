"""Which encoding a file is in."""

import codecs
import json
import warnings
from functools import partial
from io import BufferedIOBase

from pytest_recprompt.errors import RecpromptError, RecpromptWarning
from pytest_recprompt.text import printable

# With other alphabets' code pages on offer, a catalogue of cafés comes out in Cyrillic.
_GUESSED = ["cp1252", "cp932", "gb18030", "cp949", "big5hkscs"]


def find_encoding(file: BufferedIOBase, where: object, remedy: str) -> str:
    """A Unicode form, or else a guess that the user is warned of."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    try:
        if encoding == "utf-8":
            for _ in codecs.iterdecode(iter(partial(file.read, 2**20), b""), encoding):
                pass
        return encoding
    except UnicodeDecodeError as error:
        start = error.object.rfind(b"\n", 0, error.start) + 1
        text, at = error.object[start:], error.start - start

    import chardet

    guess = chardet.detect(text, include_encodings=_GUESSED)["encoding"]
    if guess is None:
        raise RecpromptError(f"{where}: this is not a text file.")
    example = text[max(at - 30, 0) : at + 30].decode(guess, "ignore").splitlines()[0]
    warnings.warn(
        printable(f"{where} is not UTF-8. It was read as {guess}, giving {example!r}. {remedy}"),
        RecpromptWarning,
        stacklevel=1,
    )
    return guess
