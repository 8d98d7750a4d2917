"""The models as PyTorch modules, pretrained or with seeded random weights, and their export to ONNX."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import torch
import transformers as hf
from torch import nn

from benchmarks.workloads.layers import CachedDecoder, FirstOutput, LstmTagger, UNet
from benchmarks.workloads.workload import Data, draw

hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()

RESNET18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 224, "hidden_dim": 1280}


@lru_cache(maxsize=1)
def network(name: str, checkpoint: str | None) -> nn.Module:
    def load(kind: type, **settings) -> nn.Module:
        return kind.from_pretrained(checkpoint) if checkpoint else kind(kind.config_class(**settings))

    def classifier(kind: type, **settings) -> nn.Module:
        return FirstOutput(load(kind, num_labels=1000, **settings), "pixel_values")

    builders = {
        "resnet18": lambda: classifier(hf.ResNetForImageClassification, **RESNET18),
        "resnet50": lambda: classifier(hf.ResNetForImageClassification),
        "mobilenet": lambda: classifier(hf.MobileNetV2ForImageClassification, tf_padding=False),
        "efficientnet": lambda: classifier(hf.EfficientNetForImageClassification, **EFFICIENTNET_B0),
        "vit": lambda: classifier(hf.ViTForImageClassification),
        "minilm": lambda: FirstOutput(load(hf.BertModel, **MINILM), "input_ids", "attention_mask", "token_type_ids"),
        "distilbert": lambda: FirstOutput(load(hf.DistilBertModel), "input_ids", "attention_mask"),
        "distilgpt2": lambda: CachedDecoder(load(hf.GPT2LMHeadModel, n_layer=6)),
        "whisper": lambda: FirstOutput(load(hf.WhisperModel).encoder, "input_features"),
        "unet": UNet,
        "lstm": LstmTagger,
    }
    torch.manual_seed(0)
    module = builders[name]().eval().requires_grad_(False)
    if checkpoint is None:
        _randomise(module)
    return module


def _randomise(module: nn.Module) -> None:
    """Leaves no bias at zero and no gain at one, and keeps activations near 1 at any depth, as training does."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.3, 0.7)
            layer.bias.uniform_(0.0, 0.8)
            layer.momentum = 1.0
            layer.train()
        elif isinstance(layer, nn.LayerNorm):
            layer.weight.uniform_(0.7, 1.3)
    for name, parameter in module.named_parameters():
        if name.endswith("bias") and not parameter.any():
            parameter.normal_(0.0, 0.05)
    if any(layer.training for layer in module.modules()):
        module(torch.randn(2, 3, 224, 224))
    module.eval()


def export(module: nn.Module, inputs: Mapping[str, Data], outputs: Sequence[str], axes: Mapping, path: Path) -> None:
    example = tuple(map(torch.from_numpy, draw(inputs).values()))
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, path, **names, dynamic_axes=axes, opset_version=17, dynamo=False)
