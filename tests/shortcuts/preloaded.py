"""What pytest and a study import. The fork server of `forking.py` loads it once for all tests."""

import gc
import io
import os
from contextlib import redirect_stdout
from importlib import import_module

import pytest

# pytest must import its plugins itself, or it warns that it cannot rewrite their asserts.
with redirect_stdout(io.StringIO()):
    pytest.main(["--markers", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider"])

for name in (
    "study.study",
    "study.result",
    "plugin.controller",
    "plugin.recording",
    "analysis.report",
):
    import_module(f"pytest_recprompt.{name}")

gc.freeze()  # or each child's first collection would copy all of this memory
