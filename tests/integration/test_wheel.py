"""A built wheel holds all that the server needs."""

import subprocess
import sys

from tests.product.test_docs import ROOT, check_first_request
from tests.service.servers import Server

ONLY_THE_WHEEL = """
import sys
sys.path = [{site!r}, *(path for path in sys.path if path not in ("", {root!r}))]
from service.cli import app
app()
"""


def test_it_serves_the_first_request_and_the_playground(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, ROOT], check=True)
    with Server(tmp_path, program=("-c", ONLY_THE_WHEEL.format(site=str(site), root=str(ROOT)))) as server:
        check_first_request(server.url)
        for path in ("/", "/playground/main.js", "/playground/dagre.js", "/docs"):
            assert server.http.get(path).status_code == 200
