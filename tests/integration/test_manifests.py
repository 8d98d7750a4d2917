"""The manifests, against their schemas and against the service's own settings and routes."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from service.settings import Settings

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "Dockerfile", ROOT / "compose.yaml", *(ROOT / "deploy").iterdir(), ROOT / "docs/deployment.md"]
KUBERNETES = "1.34"


def documents(name):
    return list(yaml.safe_load_all((ROOT / "deploy" / name).read_text()))


def test_compose():
    checker = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*checker, ROOT / "compose.yaml"], check=True)


def test_kubernetes():
    for document in documents("kubernetes.yaml"):
        kubernetes_validate.validate(document, KUBERNETES, strict=True)


def test_the_pod_in_the_kserve_runtime():
    runtime, inference = documents("kserve.yaml")
    pod = {key: runtime["spec"][key] for key in ("containers", "volumes")}
    kubernetes_validate.validate(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": pod}, KUBERNETES, True
    )
    assert inference["spec"]["predictor"]["model"]["runtime"] == runtime["metadata"]["name"]


def test_ray():
    (application,) = ServeDeploySchema(**documents("ray.yaml")[0]).applications
    assert Settings(**application.args).store


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_settings_and_probes_exist(path, url):
    text = path.read_text()
    assert {name.lower() for name in re.findall(r"FUSEWIRE_(\w+)", text)} <= Settings.model_fields.keys()
    for probe in re.findall(r"httpGet: {path: ([^,]+)", text):
        assert httpx.get(url + probe).status_code == 200
