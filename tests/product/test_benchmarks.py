"""The benchmarks' verdicts can be trusted. Nothing here depends on a time."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.contest import OURS, Row, relative_error
from benchmarks.workloads.catalog import catalog


def test_a_row_is_measured_and_checked():
    command = [sys.executable, "-m", "benchmarks", "--only", "layer-norm-small", "--peers", "ort", "--seconds", "0.01"]
    lines = subprocess.check_output(command, text=True).splitlines()
    name, _, _, ratio, _, error = next(line for line in lines if "operators/" in line).replace("|", " ").split()
    assert name == "operators/layer-norm-small"
    assert ratio.endswith("x")
    assert float(error) < 1e-6


@pytest.mark.parametrize(("output", "failed"), [([3, 4.0001], False), ([3, 4.01], True), ([3, np.nan], True)])
def test_a_wrong_output_fails_its_row(output, failed):
    error = relative_error(np.float32(output), np.float32([3, 4]))
    row = Row(catalog(True, 0)["fusion/elementwise"], {OURS: 1.0, "ort": 3.0, "openvino": 2.0}, {OURS: error})
    assert (row.failed, row.ratio) == (failed, 2.0)
