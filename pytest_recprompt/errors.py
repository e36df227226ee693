"""The one error and the one warning that users see."""

import warnings


class RecpromptError(ValueError):
    """Says what failed, where, and how to fix it. It is shown without a traceback."""


class RecpromptWarning(UserWarning):
    """The work goes on, but may not be what the user meant."""


def warn(message: str) -> None:
    warnings.warn(message, RecpromptWarning, stacklevel=2)


def check_format(found: object, known: int, where: object) -> None:
    """Refuse a stored file that this release could misread."""
    if type(found) is not int or found < 1:
        raise RecpromptError(f'{where}: "format" must be a version number, such as {known}.')
    if found > known:
        raise RecpromptError(
            f"{where}: format {found} is newer than this release reads (up to {known}). "
            "Upgrade pytest-recprompt."
        )
