import pytest

from tests.audit.support import settled


@pytest.fixture
def deploy(deploy):
    return lambda *args, **kwargs: settled(deploy(*args, **kwargs))
