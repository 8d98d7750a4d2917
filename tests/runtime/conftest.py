from contextlib import ExitStack

import pytest

from engine.api import Engine, Limits


@pytest.fixture
def new_engine(engine, device_id):
    """Makes engines with empty memory caches, on an OpenCL device."""
    if engine.default_device.kind == "reference":
        pytest.skip("needs an OpenCL device")
    with ExitStack() as stack:

        def make(cache_dir=None, workers=0, **limits):
            made = Engine(cache_dir=cache_dir, device=device_id, workers=workers, limits=Limits(**limits))
            return stack.enter_context(made)

        yield make
