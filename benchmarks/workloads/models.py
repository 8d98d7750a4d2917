"""Whole models. Each is downloaded or exported once, with its batch size and length left open."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from benchmarks.workloads.workload import Data, Workload, indices, normal, ones

CACHE = user_cache_path("fusewire-benchmarks")
PAST = [f"{part}.{layer}" for layer in range(6) for part in ("keys", "values")]
FLOAT16_TOLERANCE = 2e-2
INT8_TOLERANCE = 0.2
"""A cosine of 0.98. One code that rounds the other way changes every later layer's codes."""


def image(batch: int, side: int = 224) -> dict[str, Data]:
    return {"x": normal(batch, 3, side, side)}


def text(batch: int, length: int) -> dict[str, Data]:
    return {"input_ids": indices(batch, length, below=10_000), "attention_mask": ones(batch, length)}


def typed_text(batch: int, length: int) -> dict[str, Data]:
    return text(batch, length) | {"token_type_ids": indices(batch, length, below=2)}


def words(batch: int, length: int) -> dict[str, Data]:
    return {"tokens": indices(batch, length, below=10_000)}


def decoding(batch: int, length: int, seen: int) -> dict[str, Data]:
    return words(batch, length) | dict.fromkeys(PAST, normal(batch, 12, seen, 64))


def speech(batch: int) -> dict[str, Data]:
    return {"x": normal(batch, 80, 3000)}


@dataclass(frozen=True)
class Model:
    name: str
    inputs: Callable[..., dict[str, Data]]
    sizes: tuple[tuple[int, ...], tuple[int, ...]]
    """Two sets of arguments for `inputs`. The axes in which they differ are left open in the export."""
    checkpoint: str | None = None
    download: tuple[str, str] | None = None
    """A repository and a file, if it is published as ONNX."""
    quantizes: "Model | None" = None
    outputs: tuple[str, ...] = ("y",)
    """Their names in an export."""

    def randomised(self) -> "Model":
        return replace(self, checkpoint=None, download=None, quantizes=self.quantizes and self.quantizes.randomised())

    def module(self) -> Any:
        from benchmarks.workloads.networks import network

        return network(self.name, self.checkpoint)

    def file(self) -> Path:
        path = CACHE / f"{self.name}{'' if self.checkpoint or self.download else '-random'}.onnx"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}.part")
            self._write(unfinished)
            unfinished.replace(path)
        return path

    def _write(self, path: Path) -> None:
        if self.download:
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(*self.download), path)
        elif self.quantizes:
            from onnxruntime.quantization import quantize_dynamic

            quantize_dynamic(self.quantizes.file(), path, per_channel=True, reduce_range=True)
        else:
            from benchmarks.workloads.networks import export

            first, second = (self.inputs(*size) for size in self.sizes)
            axes = {name: _open_axes(first[name], second[name]) for name in first}
            export(self.module(), second, self.outputs, axes, path)

    def workload(self, name: str, *size: int) -> Workload:
        workload = Workload(name, self.inputs(*size), lambda: self.file().read_bytes())
        return replace(workload, tolerance=INT8_TOLERANCE) if self.quantizes else replace(workload, torch=self.module)


def _open_axes(first: Data, second: Data) -> dict[int, str]:
    differing = [axis for axis, (a, b) in enumerate(zip(first.shape, second.shape)) if a != b]
    return {axis: f"size{axis}" if axis else "batch" for axis in differing}


BATCHES = ((1,), (3,))
LENGTHS = ((1, 128), (3, 19))
DECODED = ("logits", *(f"new_{name}" for name in PAST))
XENOVA = "Xenova/all-MiniLM-L6-v2"
MINILM = Model("minilm", typed_text, LENGTHS, "sentence-transformers/all-MiniLM-L6-v2", (XENOVA, "onnx/model.onnx"))
MODELS = [
    Model("resnet18", image, BATCHES),
    Model("resnet50", image, BATCHES, "microsoft/resnet-50"),
    Model("mobilenet", image, BATCHES),
    MINILM,
    Model("minilm-int8", typed_text, LENGTHS, download=(XENOVA, "onnx/model_quantized.onnx"), quantizes=MINILM),
    Model("vit", image, BATCHES, "google/vit-base-patch16-224"),
    Model("distilbert", text, LENGTHS, "distilbert/distilbert-base-uncased"),
    Model("distilgpt2", decoding, ((1, 1, 127), (2, 5, 9)), "distilbert/distilgpt2", outputs=DECODED),
    Model("whisper", speech, ((1,), (2,)), "openai/whisper-tiny"),
    Model("unet", image, ((1, 256), (2, 72))),
    Model("efficientnet", image, BATCHES),
    Model("lstm", words, ((1, 64), (3, 19))),
]
MAIN = ["resnet18", "resnet50", "mobilenet", "minilm"]


def models(random_weights: bool = False) -> dict[str, Model]:
    return {model.name: model.randomised() if random_weights else model for model in MODELS}


def workloads(random_weights: bool) -> Iterator[Workload]:
    known = models(random_weights)
    yield from (known[name].workload(f"models/{name}", 1) for name in ["resnet18", "resnet50", "mobilenet"])
    yield from (known["minilm"].workload(f"models/minilm-{length}", 1, length) for length in [128, 16])
    yield from (model.workload(f"more/{name}", *model.sizes[0]) for name, model in known.items() if name not in MAIN)

    for name, rest in {"resnet50": (), "minilm": (128,)}.items():
        for batch in [1, 32]:
            single = known[name].workload(f"batches/{name}-b{batch}", batch, *rest)
            yield replace(single, name=f"{single.name}-f32")
            yield replace(single, name=f"{single.name}-f16", precision="float16", tolerance=FLOAT16_TOLERANCE)
