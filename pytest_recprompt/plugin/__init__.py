"""Everything that imports pytest: hooks, options, collection and the xdist transport. Private."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _WithoutAssertRewriting:
    """Has Python itself import this package's modules, from the bytecode that pip compiled.

    pytest would compile each module of a plugin anew, to rewrite its asserts. On a new machine,
    as in CI, that adds half to the time of a short run.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_recprompt.") else None


sys.meta_path.insert(0, _WithoutAssertRewriting())
