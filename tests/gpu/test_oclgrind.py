"""Oclgrind simulates each thread, and reports every race, stray access and divergent barrier."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(shutil.which("oclgrind") is None, reason="Oclgrind is not installed")
def test_no_skeleton_has_a_race_or_a_stray_access(tmp_path):
    log = tmp_path / "log"
    options = ["--data-races", "--local-mem-size", str(256 << 10), "--log", str(log)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FUSEWIRE_")}
    command = ["oclgrind", *options, sys.executable, "-m", "tests.gpu.simulated"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert "all cases ran" in done.stdout, done.stderr
    assert log.read_text() == ""
