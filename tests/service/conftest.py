import pytest

from tests.service.servers import run_service


@pytest.fixture(scope="module")
def url():
    """A service with `FakeProtector`, the default settings and no token."""
    with run_service() as url:
        yield url
