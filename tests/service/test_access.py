"""Keys, hosts and origins, against real servers."""

import re

import pytest

from service.access import OPEN_PATHS
from tests.service.samples import problem, scaling, store
from tests.service.servers import Server, client_for, in_thread

CHANGES = {
    ("post", "/v1/graphs"),
    ("delete", "/v1/graphs/{reference}"),
    ("put", "/v1/names/{name}"),
    ("delete", "/v1/names/{name}"),
    ("post", "/v2/repository/models/{model}/load"),
    ("post", "/v2/repository/models/{model}/unload"),
}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """With a run key alone, it has to make up the other. It stands behind a proxy that strips a prefix."""
    with Server(tmp_path_factory.mktemp("keyed"), run_key="runner", root_path="/prefix", workers=0) as started:
        started.key = re.search(r"made one: ([\w-]+)", started.log)[1]
        yield started


def routes_of(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    return [(method, path, re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path]]


@pytest.mark.parametrize("key", [None, "wrong", "runne"])
def test_every_route_but_the_probes_needs_a_key(keyed, key):
    with client_for(keyed.url, key) as http:
        refused = {path: http.request(method, url).status_code == 401 for method, path, url in routes_of(keyed)}
        assert {path for path in refused if not refused[path]} == {
            "/healthz",
            "/readyz",
            "/v2/health/live",
            "/v2/health/ready",
        }
        assert http.get("/v1/graphs").headers["www-authenticate"] == "Bearer"
        for path in ("/prefix/v1/graphs", "/nothing", "/docs/", "/healthz/%2e%2e/metrics"):
            problem(http.get(path), 401, "unauthorized")
        for path in ("/docs/static/%2e%2e/%2e%2e/v1/graphs", "/playground/%2e%2e/v1/graphs"):
            assert http.get(path).status_code == 404


def test_the_run_key_changes_nothing_in_the_store(keyed):
    with client_for(keyed.url, "runner") as runner, client_for(keyed.url, keyed.key) as owner:
        routes = routes_of(keyed)
        assert {
            (method, path) for method, path, url in routes if runner.request(method, url).status_code == 403
        } == CHANGES
        assert not [path for method, path, url in routes if owner.request(method, url).status_code in (401, 403)]
        store(owner, scaling(2), "double")
        assert runner.post("/v1/graphs/double/run", json={"inputs": {"x": [1]}}).is_success


def test_the_docs_work_with_no_key_and_no_internet_behind_a_prefix(keyed):
    assert all(keyed.http.get(path).is_success for path in OPEN_PATHS)
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", keyed.http.get("/docs").text)
    assert len(links) >= 3
    assert all(
        link.startswith("/prefix/") and keyed.http.get(link.removeprefix("/prefix")).is_success for link in links
    )
    assert keyed.http.get("/openapi.json").json()["servers"] == [{"url": "/prefix"}]


@pytest.mark.parametrize(
    "host", ["rebound.example", "localhost.example", "127.0.0.1.example:80", "localhost@a.example"]
)
def test_a_foreign_host_is_refused_where_there_is_no_key(server, keyed, host):
    for method, _, url in routes_of(server):
        assert server.http.request(method, url, headers={"Host": host}).status_code == 403
    assert keyed.http.get("/v1/devices", headers={"Host": host, "Authorization": "Bearer runner"}).is_success


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_hosts(server, host):
    assert server.http.get("/v1/devices", headers={"Host": host, "Origin": f"http://{host}"}).is_success


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", "http://app.example"])
def test_a_foreign_page_cannot_drive_the_server(server, origin):
    reply = server.http.post("/v1/graphs", json=scaling(2), headers={"Origin": origin})
    problem(reply, 403, "forbidden_origin")
    assert "access-control-allow-origin" not in reply.headers


def test_a_listed_origin_may_call_and_read_errors(server):
    origin = {"Origin": "https://app.example"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for reply, status in (
        (server.http.options("/v1/run", headers=origin | asking), 200),
        (server.http.post("/v1/run", headers=origin, content=b"{"), 400),
    ):
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, "https://app.example")


@pytest.mark.parametrize(
    ("settings", "made"),
    [
        ({}, False),
        ({"host": "::1"}, False),
        ({"host": "0.0.0.0"}, True),
        ({"host": ""}, True),
        ({"host": "node.example"}, True),
        ({"host": "0.0.0.0", "no_auth": True}, False),
        ({"host": "0.0.0.0", "api_key": "given"}, False),
    ],
)
def test_any_other_address_gets_a_key(engine, tmp_path, caplog, settings, made):
    """These servers listen on loopback, whatever their settings say."""
    with in_thread(engine, tmp_path, **settings) as http:
        assert ("made one" in caplog.text) == made
        assert (http.get("/v1/devices").status_code == 401) == (made or "api_key" in settings)
