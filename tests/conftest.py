import gc
import os
import signal
import ssl
import sys
import sysconfig
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import _pytest.pytester
import certifi
import forking
import pytest
from hypothesis import settings
from lab import Lab
from loopback import Server
from project import OTHER_PLUGINS_OFF, Project
from raw_data import Preparer
from shortcuts import sitecustomize

import pytest_recprompt

# Nothing in these tests may reach beyond loopback, or use a real key.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_MODE="PRODUCTION",
    LITELLM_OFFLINE_MODE="true",
    AWS_EC2_METADATA_DISABLED="true",
)
for name in [name for name in os.environ if name.endswith("_API_KEY")]:
    del os.environ[name]
# Or else every subprocess compiles the package anew, and rewrites the plugins' asserts.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Or else each process that imports numpy or scipy starts threads, which spin while they are idle.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(sitecustomize.OBJECTS_BETWEEN_COLLECTIONS)

INSTALLED = (
    *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
    *pytest_recprompt.__path__,
)

pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_logfinish():
    """Collect this test's garbage, and freeze the rest, so that no later collection visits it.

    That is quick, and an unclosed socket cannot fail a later test that makes warnings errors.
    """
    gc.collect()
    gc.freeze()


def is_installed(name):
    """Whether a module is Python's, a library's or ours, and so not part of a test's project."""
    spec = getattr(sys.modules.get(name.partition(".")[0]), "__spec__", None)
    if spec is None:
        return True
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return all(place.startswith(INSTALLED) for place in places)


@pytest.fixture(scope="session", autouse=True)
def imports_are_kept():
    """pytester forgets what a run imports. That costs seconds, and numpy cannot load twice."""
    # These add a finder to sys.meta_path as they load, which pytester would take away again.
    for name in filter(find_spec, ("importlib_metadata", "six")):
        import_module(name)
    snapshot = _pytest.pytester.SysModulesSnapshot
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_pytest.pytester, snapshot.__name__, lambda preserve: snapshot(is_installed))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_certificate(tmp_path_factory):
    """Each new HTTP client reads every trusted certificate, which takes longer than its request."""
    first, end, _ = Path(certifi.where()).read_text(encoding="utf-8").partition(ssl.PEM_FOOTER)
    (path := tmp_path_factory.mktemp("trusted") / "first.pem").write_text(first + end, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture
def shortcuts(request, monkeypatch):
    """Draw no figures, wait for no disk and fork xdist's workers, unless marked `no_shortcuts`."""
    if request.node.get_closest_marker("no_shortcuts"):
        return
    monkeypatch.setitem(sys.modules, sitecustomize.undrawn.__name__, sitecustomize.undrawn)
    monkeypatch.setattr(os, "fsync", sitecustomize.fsync)
    monkeypatch.setattr("execnet.gateway_io.Popen2IOMaster", forking.Worker)
    monkeypatch.setenv("PYTHONPATH", sitecustomize.FOLDER, prepend=os.pathsep)


@pytest.fixture
def project(pytester, monkeypatch, shortcuts):
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setenv("PYTEST_ADDOPTS", OTHER_PLUGINS_OFF)
    return Project(pytester)


@pytest.fixture
def lab(tmp_path, shortcuts):
    return Lab(tmp_path)


@pytest.fixture
def prepare(tmp_path):
    return Preparer(tmp_path)


@pytest.fixture
def ctrl_c():
    """A shell's background job ignores it, and so would the job's children."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(params=["0", "2"], ids=["serial", "xdist"])
def workers(request):
    return f"-n{request.param}"


@pytest.fixture
def server():
    with Server() as running:
        yield running
