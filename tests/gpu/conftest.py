import pytest

from engine.api import Engine
from engine.codegen.gpu.features import MATRICES
from tests.gpu.cases import PORTABLE, TWINS


@pytest.fixture(scope="session")
def portable_engine(device_id):
    """Uses no vendor's instructions, even where they exist."""
    with Engine(device=device_id, target=PORTABLE) as engine:
        yield engine


@pytest.fixture(scope="session")
def cores_engine(engine, device_id):
    """Uses the device's tensor cores, or where it has none their portable twins."""
    if MATRICES in engine.default_device.target.features:
        yield engine
        return
    with Engine(device=device_id, target=TWINS) as twins:
        yield twins
