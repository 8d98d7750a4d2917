"""Runs stock_clients.py in an environment of its own, since those clients need older libraries than the service."""

import os
import subprocess

import pytest

from tests.service.servers import ROOT

PYTHON = ROOT / ".venv-clients/bin/python"


@pytest.mark.skipif(not PYTHON.exists(), reason="`make integration` installs tritonclient and kserve")
def test_tritonclient_and_kserve(server):
    command = [PYTHON, "-m", "pytest", "-q", "--noconftest", "--tb=short", "tests/service/stock_clients.py"]
    finished = subprocess.run(command, cwd=ROOT, env=os.environ | {"SERVER_URL": server.url}, capture_output=True)
    assert finished.returncode == 0, finished.stdout.decode()
