"""Ranks sentences by their likeness to the first, with MiniLM. Pooling fuses with the model, so only vectors return.

python -m examples.embed_sentences "How do I bake bread?" "Knead the dough well." "The train leaves at noon."
"""

import argparse

from transformers import AutoTokenizer

from benchmarks.workloads.models import models
from fusewire import Client, Graph

MINILM = models()["minilm"]
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def embedder() -> Graph:
    graph = Graph()
    inputs = {name: graph.input(name, "int64", ["batch", "length"]) for name in INPUTS}
    tokens = graph.call("minilm", inputs, ["last_hidden_state"])["last_hidden_state"]
    mask = graph.Unsqueeze(graph.Cast(inputs["attention_mask"], to="float32"), [-1])
    mean = graph.ReduceSum(tokens * mask, [1], keepdims=0) / graph.ReduceSum(mask, [1], keepdims=0)
    graph.output(embeddings=mean / graph.ReduceL2(mean, [-1]))
    return graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MINILM.checkpoint)
    tokens = tokenizer(arguments.sentences, padding=True, truncation=True, return_tensors="np")

    with Client(arguments.url) as client:
        client.store(MINILM.file(), name="minilm")
        client.store(embedder(), name="embedder")
        embeddings = client.run("embedder", {name: tokens[name] for name in INPUTS})["embeddings"]
    for cosine, sentence in sorted(zip(embeddings @ embeddings[0], arguments.sentences), reverse=True):
        print(f"{cosine:7.3f}  {sentence}")


if __name__ == "__main__":
    main()
