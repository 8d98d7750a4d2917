"""tinygrad on its OpenCL backend, running the ONNX file under its JIT."""

import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.engines.runner import Runner, Setup
from benchmarks.workloads.workload import Workload, draw


def load(workload: Workload, setup: Setup) -> Runner:
    if workload.precision != "float32":
        raise NotImplementedError("tinygrad runs an ONNX file in the file's own types")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DEV"] = "CL"
        if setup.on_gpu:
            _choose_nvidia(Path(folder))
        from tinygrad import Device, Tensor, TinyJit
        from tinygrad.nn.onnx import OnnxRunner

        path = Path(folder, "model.onnx")
        path.write_bytes(workload.onnx())
        model = OnnxRunner(path)
        inputs = {name: Tensor(array).realize() for name, array in draw(workload.inputs).items()}
        jitted = TinyJit(lambda **tensors: [output.realize() for output in model(tensors).values()])

        def run(**tensors):
            outputs = jitted(**tensors)
            Device[Device.DEFAULT].synchronize()
            return outputs

        run(**inputs)
    return Runner(partial(run, **inputs), lambda outputs: [output.numpy() for output in outputs])


def _choose_nvidia(folder: Path) -> None:
    """tinygrad takes the first platform, so NVIDIA's is made the only one."""
    (folder / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    os.environ.pop("OCL_ICD_FILENAMES", None)
    os.environ["OCL_ICD_VENDORS"] = str(folder)
