import os
import signal
from importlib import import_module

import pytest
from hypothesis import settings
from lab import Lab
from loopback import Server
from project import Project
from raw_data import Preparer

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

pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# pytester forgets what is imported while it is active, and numpy cannot be imported twice.
@pytest.fixture(scope="session")
def plugin_modules():
    for module in ("conclusion", "dry_run", "recording"):
        import_module(f"pytest_recprompt.plugin.{module}")


@pytest.fixture(scope="session")
def litellm_modules():
    for module in ("pytest_recprompt.llm.provider", "openai.resources.chat", "requests"):
        import_module(module)


@pytest.fixture
def project(plugin_modules, pytester, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    return Project(pytester)


@pytest.fixture
def lab(tmp_path):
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
def server(litellm_modules):
    with Server() as running:
        yield running
