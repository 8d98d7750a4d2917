import os

import pytest

from tests.service.servers import Server

# Ray reads these when it is imported. The first keeps it on loopback, on Linux too.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server.url
