"""Runs what the docs tell a reader to run, and follows every page's links."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.product.samples import onnx_model

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DOCUMENTED_URL = "http://127.0.0.1:8000"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def check_first_request(url):
    command = next(block for block in blocks("README.md", "sh") if block.startswith("curl"))
    reply = json.loads(subprocess.check_output(["sh", "-c", command.replace(DOCUMENTED_URL, url)]))
    shown = json.loads(blocks("README.md", "text")[0].replace(", …", ""))
    np.testing.assert_allclose(reply["outputs"]["y"].pop("data"), shown["outputs"]["y"].pop("data"), atol=5e-5)
    assert reply["outputs"] == shown["outputs"]
    assert reply["stats"]["kernels"] == shown["stats"]["kernels"]


def test_the_first_request_gives_the_reply_shown(url):
    check_first_request(url)


@pytest.mark.parametrize("page", ["README.md", "docs/client.md"])
def test_the_python_snippets_run(page, url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(onnx_model())
    code = "\n".join(blocks(page, "python"))
    assert code.count("Client(") == code.count(f'Client("{DOCUMENTED_URL}")') > 0
    exec(compile(code.replace(DOCUMENTED_URL, url), page, "exec"), {})
    assert capsys.readouterr().out


def test_links_lead_to_files_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S)):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_http_page_gives_the_reply_shown(url):
    command = blocks("docs/http.md", "sh")[0]
    assert command.startswith("curl localhost:8000/")
    reply = json.loads(subprocess.check_output(["sh", "-c", command.replace("localhost:8000", url)]))
    shown = json.loads(blocks("docs/http.md", "json")[0])
    assert reply["outputs"] == shown["outputs"]
    assert reply["stats"].keys() == shown["stats"].keys()
