"""pytest runs and xdist workers that are forked, which is much quicker than starting Python.

They are real processes. Their parent is a fork server, which has imported `shortcuts/preloaded.py`
and has run no test, so they share nothing with the test but its folder and its environment.
"""

import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.reduction import DupFd
from pathlib import Path

import pytest
from execnet.gateway_base import Popen2IO
from execnet.gateway_io import popen_bootstrapline

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["preloaded"])


def run_pytest(*arguments):
    """Do what `pytester.runpytest_subprocess` does, with the output in the same two files."""
    began, outputs = time.monotonic(), [Path("stdout"), Path("stderr")]
    with Path(os.devnull).open() as stdin, outputs[0].open("w") as out, outputs[1].open("w") as err:
        process = _start(_pytest, arguments, [stdin.fileno(), out.fileno(), err.fileno()])
    process.join()
    texts = [path.read_text(encoding="utf-8") for path in outputs]
    print(*texts)  # for the report of a test that fails
    return pytest.RunResult(process.exitcode, *map(str.splitlines, texts), time.monotonic() - began)


class Worker(Popen2IO):
    """The controller's end of an xdist worker, in place of execnet's `Popen2IOMaster`."""

    def __init__(self, arguments, execmodel):
        (stdin, to_worker), (from_worker, stdout) = os.pipe(), os.pipe()
        process = _start(_worker, [], [stdin, stdout, 2])
        os.close(stdin)
        os.close(stdout)
        self.wait, self.kill = process.join, process.kill
        super().__init__(os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb"), execmodel)


def _pytest(*arguments):
    sys.path.insert(0, str(Path.cwd()))  # as `python -m pytest` does
    sys.argv = ["pytest", *arguments]
    sys.exit(int(pytest.main()))


def _worker():
    exec(popen_bootstrapline, {})


def _start(function, arguments, descriptors):
    streams = [_Inherited(descriptor) for descriptor in descriptors]
    process = _CONTEXT.Process(target=_main, args=(function, arguments, streams, {**os.environ}))
    process.start()
    return process


class _Inherited:
    """A file descriptor that is handed to the child with its other arguments."""

    def __init__(self, descriptor):
        self.descriptor = descriptor

    def __reduce__(self):
        return _receive, (DupFd(self.descriptor),)


def _receive(sent):
    return sent.detach()


def _main(function, arguments, streams, environment):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    function(*arguments)
