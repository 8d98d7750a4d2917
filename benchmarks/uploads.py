"""Uploads each model to a running server, and compares its answers at two shapes with ONNX Runtime's."""

from benchmarks import report
from benchmarks.contest import relative_error
from benchmarks.engines.ort import session
from benchmarks.workloads.models import Model
from benchmarks.workloads.workload import draw
from fusewire import Client, FusewireError


def check(url: str, models: list[Model], device: str | None) -> bool:
    report.header("Model and first input, over HTTP", "error", "kernels", "builds", "verdict")
    with Client(url) as client:
        verdicts = [_check(client, model, device) for model in models]
    return all(verdicts)


def _check(client: Client, model: Model, device: str | None) -> bool:
    oracle, passed = session(model.file().read_bytes()), True
    names = [output.name for output in oracle.get_outputs()]
    try:
        stored = client.store(model.file())
        for size in model.sizes:
            workload = model.workload(model.name, *size)
            inputs = draw(workload.inputs)
            outputs = client.run(stored["id"], inputs, device=device)
            pairs = [(outputs[name], wanted) for name, wanted in zip(names, oracle.run(None, inputs))]
            errors = [
                relative_error(got, wanted) if got.shape == wanted.shape else float("inf") for got, wanted in pairs
            ]
            right = all(error <= workload.tolerance for error in errors)
            label = f"{model.name} {list(next(iter(inputs.values())).shape)}"
            counts = [str(outputs.stats[key]) for key in ("kernels", "builds")]
            report.line(label, f"{max(errors):.0e}", *counts, "right" if right else "WRONG")
            passed &= right
    except FusewireError as error:
        print(f"{model.name}: {error}")
        return False
    return passed
