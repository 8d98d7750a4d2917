"""PyTorch modules that no library supplies, and the wrappers that give the others plain tensors in and out."""

from collections.abc import Callable

import torch
from torch import nn

from benchmarks.workloads.workload import Arrays


class Function(nn.Module):
    """A function of the inputs and then the weights."""

    def __init__(self, function: Callable, weights: Arrays):
        super().__init__()
        self.function = function
        self.weights = nn.ParameterList(torch.from_numpy(weight) for weight in weights.values())

    def forward(self, *inputs):
        return self.function(*inputs, *self.weights)


class FirstOutput(nn.Module):
    """A Hugging Face model, called with its inputs in the order of `names`."""

    def __init__(self, model: nn.Module, *names: str):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)))[0]


class CachedDecoder(nn.Module):
    """Takes new tokens and each layer's keys and values. Gives the logits and the longer keys and values."""

    def __init__(self, model: nn.Module):
        super().__init__()
        self.model = model

    def forward(self, tokens, *past):
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        seen = past[0].shape[2]
        positions = torch.arange(seen, seen + tokens.shape[1], device=tokens.device)
        future = torch.arange(seen + tokens.shape[1], device=tokens.device) > positions[:, None]
        mask = future.to(past[0].dtype)[None, None] * torch.finfo(past[0].dtype).min
        result = self.model(tokens, past_key_values=cache, attention_mask=mask, position_ids=positions[None])
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)):
        super().__init__()
        steps = list(zip(widths[1:], widths))[::-1]
        self.down = nn.ModuleList(self.block(*pair) for pair in zip((3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, stride=2) for wide, narrow in steps)
        self.up = nn.ModuleList(self.block(wide, narrow) for wide, narrow in steps)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(channels: int, filters: int) -> nn.Module:
        first = [nn.Conv2d(channels, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU()]
        return nn.Sequential(*first, nn.Conv2d(filters, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU())

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, block in zip(self.grow, self.up):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class LstmTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10_000, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.tag = nn.Linear(512, 17)

    def forward(self, tokens):
        return self.tag(self.lstm(self.embed(tokens))[0])
