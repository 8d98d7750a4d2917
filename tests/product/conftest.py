import pytest

from tests.service.servers import in_thread


@pytest.fixture(scope="session")
def url(engine, tmp_path_factory):
    with in_thread(engine, tmp_path_factory.mktemp("data")) as http:
        yield str(http.base_url)
