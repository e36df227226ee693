"""Everything that imports pytest. Private."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _PlainImports:
    """pytest rewrites the asserts in all of a plugin's modules: half a second in each worker."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_recprompt.") else None


sys.meta_path.insert(0, _PlainImports)
