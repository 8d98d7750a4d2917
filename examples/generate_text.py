"""Continues a text with distilgpt2. Its keys and values stay in a context, so a step moves one token each way.

python -m examples.generate_text "The quickest way to learn a language is"
"""

import argparse
from collections.abc import Iterator

import numpy as np
from transformers import AutoTokenizer

from benchmarks.workloads.models import PAST, models
from fusewire import Client, Graph, Outputs

GPT2 = models()["distilgpt2"]
HEADS, HEAD_SIZE = 12, 64


def greedy_step() -> Graph:
    graph = Graph()
    inputs = {name: graph.input(name, "float32", [1, HEADS, "seen", HEAD_SIZE]) for name in PAST}
    inputs["tokens"] = graph.input("tokens", "int64", [1, "length"])
    results = graph.call("distilgpt2", inputs, GPT2.outputs)
    last = graph.Gather(results.pop("logits"), -1, axis=1)
    graph.output(token=graph.ArgMax(last, axis=-1), **results)
    return graph


def generate(client: Client, tokens: np.ndarray, count: int) -> Iterator[Outputs]:
    empty = np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)
    with client.context(dict.fromkeys(PAST, empty)) as context:
        for _ in range(count):
            outputs = context.run("greedy-step", {"tokens": tokens}, keep={f"new_{name}": name for name in PAST})
            tokens = outputs["token"]
            yield outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(GPT2.checkpoint)
    prompt = np.int64([tokenizer.encode(arguments.prompt) or [tokenizer.bos_token_id]])

    with Client(arguments.url) as client:
        client.store(GPT2.file(), name="distilgpt2")
        client.store(greedy_step(), name="greedy-step")
        print(arguments.prompt, end="", flush=True)
        builds = []
        for outputs in generate(client, prompt, arguments.tokens):
            print(tokenizer.decode(outputs["token"][0]), end="", flush=True)
            builds.append(outputs.stats["builds"])
    print(f"\n\nPrograms built: {sum(builds[:2])} for the first two tokens, {sum(builds[2:])} for the rest.")


if __name__ == "__main__":
    main()
