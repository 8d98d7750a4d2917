"""The command line."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from service.cli import app
from service.settings import Settings
from tests.service.samples import array_of, graph, node, onnx_affine


@pytest.fixture
def fusewire(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEWIRE_DATA_DIR", str(tmp_path / "data"))
    (tmp_path / "model.onnx").write_bytes(onnx_affine(np.eye(2) * 3))
    (tmp_path / "graph.json").write_text(json.dumps(graph(node("Neg", ["x"], ["file"]), outputs=["file"], x=["n", 2])))
    np.save("x.npy", np.array([[1, 2], [3, 4]], ">f4").T)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


def test_run_prints_or_saves(fusewire):
    assert array_of(json.loads(fusewire("run model.onnx x=x.npy").stdout)["y"]).tolist() == [[3, 9], [6, 12]]
    assert fusewire("run graph.json x=x.npy -o out.npz").exit_code == 0
    assert np.load("out.npz")["file"].tolist() == [[-1, -3], [-2, -4]]


def test_run_on_a_server_stores_nothing(fusewire, http):
    before = http.get("/v1/graphs").json()
    printed = fusewire(f"run model.onnx x=x.npy --url {http.base_url}").stdout
    assert json.loads(printed)["y"]["data"] == [[3, 9], [6, 12]]
    assert http.get("/v1/graphs").json() == before


def test_plan_and_devices(fusewire):
    assert json.loads(fusewire("plan graph.json --shape x=100,2 --json").stdout)["bytes_moved"] == 1600
    assert "1 kernel, 1.6 kB moved" in fusewire("plan graph.json --shape x=100,2 --source").stdout
    listed = fusewire("devices").stdout
    assert "reference" in listed and listed.count("*") == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run model.onnx", "input 'x' is missing"),
        ("run model.onnx x=absent.npy", "absent.npy can't be read"),
        ("run model.onnx x=graph.json", "not a .npy"),
        ("run model.onnx x.npy", "NAME=FILE.npy"),
        ("run x.npy", "not UTF-8"),
        ("plan graph.json --shape 1,2", "NAME=1,3,224,224"),
        ("plan graph.json --precision half", "--precision is wrong"),
        ("serve --port high", "--port is wrong"),
        ("serve --max-body-bytes lots", "--max-body-bytes is wrong"),
        ("serve --no-auth --api-key secret", "can't be combined"),
        ("serve --cors-origin example.org", "--cors-origin is wrong"),
    ],
)
def test_mistakes_get_one_plain_line(fusewire, line, words):
    result = fusewire(line)
    assert result.exit_code in (1, 2)
    assert words in result.stderr and result.stderr.count("\n") == 1


def test_flags_win_over_variables(fusewire, monkeypatch):
    started = []
    monkeypatch.setattr("service.server.serve", started.append)
    for name, value in {"PORT": "1", "HOST": "::1", "CORS_ORIGIN": "https://a.example/, https://B.example"}.items():
        monkeypatch.setenv(f"FUSEWIRE_{name}", value)
    fusewire("serve --port 2 --queue-bytes 1MiB --access-log")
    origins = ["https://a.example", "https://b.example"]
    assert started == [Settings(port=2, host="::1", queue_bytes=1 << 20, access_log=True, cors_origin=origins)]
