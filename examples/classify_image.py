"""Classifies photos with ResNet-50. They travel as uint8 pixels, and their preprocessing fuses with the model.

python -m examples.classify_image photo.jpg
"""

import argparse

import numpy as np
from PIL import Image, ImageOps
from transformers import AutoConfig

from benchmarks.workloads.models import models
from fusewire import Client, Graph

MEAN = np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1)
DEVIATION = np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1)
RESNET = models()["resnet50"]


def classifier() -> Graph:
    graph = Graph()
    pixels = graph.input("pixels", "uint8", ["batch", "height", "width", 3])
    planes = graph.Transpose(graph.Cast(pixels, to="float32"), perm=[0, 3, 1, 2])
    small = graph.Resize(planes, None, None, [224, 224], axes=[2, 3], mode="linear")
    logits = graph.call("resnet50", {"x": (small / 255 - MEAN) / DEVIATION}, ["y"])["y"]
    graph.output(probabilities=graph.Softmax(logits))
    return graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    arguments = parser.parse_args()
    labels = AutoConfig.from_pretrained(RESNET.checkpoint).id2label

    with Client(arguments.url) as client:
        client.store(RESNET.file(), name="resnet50")
        client.store(classifier(), name="classifier")
        for path in arguments.photos:
            pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
            outputs = client.run("classifier", {"pixels": pixels[None]})
            print(f"{path}: {outputs.stats['kernels']} kernels, {outputs.stats['run_ms']:.1f} ms")
            (probabilities,) = outputs["probabilities"]
            for label in probabilities.argsort()[::-1][:3]:
                print(f"{probabilities[label]:7.1%}  {labels[label]}")


if __name__ == "__main__":
    main()
