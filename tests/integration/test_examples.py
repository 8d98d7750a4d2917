"""The examples, on their pretrained models, against the same computations done apart from Fusewire."""

import subprocess
import sys

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples import classify_image, embed_sentences
from fusewire import Client


def run(example, url, *arguments):
    return subprocess.check_output([sys.executable, "-m", f"examples.{example}", "--url", url, *arguments], text=True)


def test_classify_image(url, tmp_path):
    rows, columns = np.indices((300, 410))
    pixels = np.uint8((rows // 37 + columns // 37) % 2 * 255)[..., None].repeat(3, -1)
    Image.fromarray(pixels).save(tmp_path / "squares.png")
    printed = run("classify_image", url, tmp_path / "squares.png")

    resized = torch.nn.functional.interpolate(torch.tensor(pixels).permute(2, 0, 1)[None] / 255, 224, mode="bilinear")
    x = (resized.numpy() - classify_image.MEAN) / classify_image.DEVIATION
    model = classify_image.RESNET.module()
    expected = model(torch.from_numpy(x)).softmax(-1).numpy()
    assert model.model.config.id2label[expected.argmax()] in printed.splitlines()[1]
    with Client(url) as client:
        wrapped, bare = client.run("classifier", {"pixels": pixels[None]}), client.run("resnet50", {"x": x})
    assert np.linalg.norm(wrapped["probabilities"] - expected) < 1e-4 * np.linalg.norm(expected)
    assert wrapped.stats["kernels"] <= bare.stats["kernels"] + 2


def test_embed_sentences(url):
    sentences = ["How do I bake bread?", "The train leaves at noon, from the second platform.", "Knead the dough well."]
    printed = run("embed_sentences", url, *sentences)
    assert [line.split(maxsplit=1)[1] for line in printed.splitlines()] == [sentences[n] for n in (0, 2, 1)]

    tokenizer = AutoTokenizer.from_pretrained(embed_sentences.MINILM.checkpoint)
    tokens = dict(tokenizer(sentences, padding=True, return_tensors="np"))
    states = embed_sentences.MINILM.module()(*(torch.from_numpy(tokens[name]) for name in embed_sentences.INPUTS))
    expected = torch.nn.functional.normalize((states * torch.from_numpy(tokens["attention_mask"])[..., None]).sum(1))
    with Client(url) as client:
        wrapped, bare = client.run("embedder", tokens), client.run("minilm", tokens)
    np.testing.assert_allclose(wrapped["embeddings"], expected, atol=1e-5)
    assert wrapped.stats["kernels"] <= bare.stats["kernels"] + 2


def test_generate_text(url):
    prompt, checkpoint = "The quickest way to learn a language is", "distilbert/distilgpt2"
    printed = run("generate_text", url, prompt, "--tokens", "24")

    tokenizer, model = AutoTokenizer.from_pretrained(checkpoint), AutoModelForCausalLM.from_pretrained(checkpoint)
    (expected,) = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=24, do_sample=False)
    assert printed.startswith(tokenizer.decode(expected) + "\n\nPrograms built")
    assert printed.endswith(" 0 for the rest.\n")
