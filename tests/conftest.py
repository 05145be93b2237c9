import os
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def talosctl_on_path():
    """Tests run the tools by name. A `talosctl` that is on PATH already wins."""
    from talos_stack.rehearsal import tools

    os.environ["PATH"] += os.pathsep + str(tools.install())


@pytest.fixture(autouse=True)
def with_tracebacks():
    """A dynamic provider that fails switches them off for its whole process."""
    yield
    vars(sys).pop("tracebacklimit", None)


def pytest_addoption(parser):
    parser.addoption("--reverse", action="store_true", help="shows that no test needs another")
    parser.addoption("--machines", default="", help="real machines for tests/contract, to be wiped")


def pytest_collection_modifyitems(config, items):
    """The slow files first, so that no worker is left with one at the end."""
    if config.getoption("reverse"):
        items.reverse()
    items.sort(key=lambda item: not {"engine", "contract"} & {*item.path.parts})
