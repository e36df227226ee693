import os
import sys

import pytest
from hypothesis import settings
from loopback import Server
from project import Project

# Nothing in these tests may reach beyond loopback, or use a real key.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_MODE="PRODUCTION",
    LITELLM_OFFLINE_MODE="true",
    AWS_EC2_METADATA_DISABLED="true",
)
for name in [name for name in os.environ if name.endswith("_API_KEY")]:
    del os.environ[name]

pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(pytester, monkeypatch):
    # pytester forgets what a run imported, and numpy cannot be imported twice.
    import pytest_recprompt.plugin.cell_runner
    import pytest_recprompt.plugin.conclusion
    import pytest_recprompt.plugin.planning  # noqa: F401

    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # eval files are edited between runs
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return Project(pytester)


@pytest.fixture(params=["0", "2"], ids=["serial", "xdist"])
def workers(request):
    return f"-n{request.param}"


@pytest.fixture
def server():
    import pytest_recprompt.llm.provider  # noqa: F401

    with Server() as running:
        yield running
