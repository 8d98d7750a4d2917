import pytest

from tests.service.servers import Server, in_thread


@pytest.fixture(scope="session")
def http(engine, tmp_path_factory):
    """A client of a server in this process, with the default settings."""
    with in_thread(engine, tmp_path_factory.mktemp("data")) as client:
        yield client


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server process with the default settings."""
    with Server(tmp_path_factory.mktemp("server"), access_log=True, cors_origin="https://app.example") as started:
        yield started
