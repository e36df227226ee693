"""Shortcuts for tests that are neither about figures nor about surviving a power cut.

The `shortcuts` fixture takes them in its own process. It also puts this folder on PYTHONPATH, and
Python then imports this file, by its name, at the start of every subprocess and xdist worker.
"""

import atexit
import gc
import os
import sys
from pathlib import Path
from types import ModuleType

FOLDER = str(Path(__file__).parent)
OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python's 700 costs a tenth of the time of most imports


def figure_files(plot):
    """Return the figure's data in place of its drawing, so that other data gives other files."""
    return dict.fromkeys(("pdf", "svg"), ascii(plot).encode())


def fsync(descriptor):
    """Check that the file is open, and do not wait for the disk."""
    os.fstat(descriptor)


undrawn = ModuleType("pytest_recprompt.render.figures")
undrawn.figure_files = figure_files

if __name__ == "sitecustomize":
    sys.modules[undrawn.__name__] = undrawn
    os.fsync = fsync
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python would look for garbage several times as it exits
