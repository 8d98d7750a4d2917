import pytest

from tests.service.servers import Server


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server.url
