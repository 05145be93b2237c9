import pytest

from support.real_nodes import sandbox


@pytest.fixture(scope="session", autouse=True)
def only_in_the_sandbox():
    if reason := sandbox.why_unusable():
        pytest.skip(reason)
