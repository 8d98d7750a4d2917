"""PyTorch: eager, replayed as a CUDA graph, compiled, and in float64 as the GPU's oracle. TF32 is off."""

import copy
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.engines.runner import Runner, Setup
from benchmarks.workloads.workload import Workload, draw

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
torch.set_grad_enabled(False)


def eager(workload: Workload, setup: Setup) -> Runner:
    module, inputs = _place(workload, setup)
    return _runner(partial(module, *inputs), setup)


def graphed(workload: Workload, setup: Setup) -> Runner:
    module, inputs = _place(workload, setup)
    return _runner(_capture(partial(module, *inputs)), setup)


def compiled(workload: Workload, setup: Setup) -> Runner:
    """On a GPU it is replayed as a CUDA graph too, which is its fastest form."""
    torch.compiler.reset()
    module, inputs = _place(workload, setup)
    call = partial(torch.compile(module, dynamic=False, options={"freezing": True}), *inputs)
    return _runner(_capture(call) if setup.on_gpu else call, setup)


def exact(workload: Workload, setup: Setup) -> Runner:
    module, inputs = _place(workload, setup, torch.float64)
    return _runner(partial(module, *inputs), setup)


def _place(workload: Workload, setup: Setup, dtype: torch.dtype | None = None) -> tuple[Callable, list[torch.Tensor]]:
    dtype, device = dtype or getattr(torch, workload.precision), "cuda" if setup.on_gpu else "cpu"
    module = copy.deepcopy(workload.torch()).to(device, dtype)
    tensors = map(torch.from_numpy, draw(workload.inputs).values())
    inputs = [tensor.to(device, dtype if tensor.is_floating_point() else None) for tensor in tensors]
    if dtype == torch.float16 and inputs[0].ndim == 4:  # cuDNN's tensor-core kernels want channels last.
        module.to(memory_format=torch.channels_last)
        inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
    return module, inputs


def _capture(call: Callable) -> Callable:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = call()

    def replay(keep_alive=call):
        graph.replay()
        return outputs

    return replay


def _runner(call: Callable, setup: Setup) -> Runner:
    def call_and_wait():
        outputs = call()
        torch.cuda.synchronize()
        return outputs

    def fetch(outputs):
        return [tensor.cpu().numpy() for tensor in (outputs if isinstance(outputs, tuple) else [outputs])]

    return Runner(call_and_wait if setup.on_gpu else call, fetch)
