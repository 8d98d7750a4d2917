import os
from types import SimpleNamespace

import pyopencl as cl
import pytest

from engine.api import Engine
from engine.errors import DeviceLost
from engine.runtime import devices, discovery, host


def platform(name, *types):
    made = SimpleNamespace(name=name)
    made.get_devices = lambda: [
        SimpleNamespace(platform=made, type=type, compiler_available=True, host_unified_memory=False) for type in types
    ]
    return made


def test_gpus_come_first_and_a_driver_listed_twice_counts_once(engine, monkeypatch):
    cpu, gpu = cl.device_type.CPU, cl.device_type.GPU
    pocl = platform("Portable Computing Language", cpu)
    listed = [pocl, platform("Intel(R) OpenCL", cpu), platform("NVIDIA CUDA", gpu, gpu), pocl]
    monkeypatch.setattr(cl, "get_platforms", lambda: listed)
    assert list(discovery.find_devices.__wrapped__()) == ["nvidia-gpu", "nvidia-gpu-1", "intel-cpu", "pocl-cpu"]


def test_drivers_that_the_environment_names_are_kept(engine, monkeypatch):
    monkeypatch.setenv("OCL_ICD_FILENAMES", "libvendor.so")
    discovery.find_devices.__wrapped__()
    assert os.environ["OCL_ICD_FILENAMES"].split(os.pathsep)[0] == "libvendor.so"


def test_with_no_device_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "find_devices", dict)
    with pytest.raises(DeviceLost, match="pip install intel-opencl-rt"):
        Engine()
    assert list(Engine(device="reference").devices) == ["reference"]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/app",
            {"pod/cpu.max": "50000 100000", "pod/memory.max": "4096", "pod/app/cpu.max": "max 100000"},
        ),
        (
            "4:memory:/hidden\n2:cpu,cpuacct:/hidden",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_a_containers_share_is_respected(tmp_path, monkeypatch, membership, files):
    for name, text in {"self": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "CGROUPS", tmp_path)
    monkeypatch.setattr(host, "MEMBERSHIP", tmp_path / "self")
    assert (host.cores(), host.memory_bytes()) == (1, 4096)
