"""A client that openapi-python-client generates from the OpenAPI document makes working calls."""

import os
import subprocess
from pathlib import Path

import httpx

from tests.product.samples import doubler

TOOLS = Path(__file__).parents[2] / ".venv-clients" / "bin"
CALLS = """
import sys
from generated import AuthenticatedClient
from generated.api.runs import run
from generated.models import RunRequest

body = RunRequest.from_dict({{"graph": {graph}, "inputs": {{"x": [[1, 2, 3]]}}}})
reply = run.sync(client=AuthenticatedClient(sys.argv[1], "unused"), body=body)
print(reply.outputs["y"].data, reply.stats.kernels)
"""


def test_it_runs_a_graph(url, tmp_path):
    (tmp_path / "openapi.json").write_bytes(httpx.get(f"{url}/openapi.json").content)
    generate = ["openapi-python-client", "generate", "--path=openapi.json", "--meta=none", "--output-path=generated"]
    subprocess.run(generate, cwd=tmp_path, env=os.environ | {"PATH": str(TOOLS)}, check=True)
    code = CALLS.format(graph=doubler().document())
    assert (
        subprocess.check_output([TOOLS / "python", "-c", code, url], cwd=tmp_path, text=True) == "[[2.0, 4.0, 6.0]] 1\n"
    )
