"""Prints a plan for people."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.syntax import Syntax
from rich.table import Table

NODES_SHOWN = 6


def print_plan(plan: dict[str, Any], *, with_source: bool) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    steps = list(_numbered(plan, ""))
    table = Table("step", "kind", "nodes", "fusion stops because", box=None)
    for number, step in steps:
        nodes = step["nodes"]
        more = f" and {len(nodes) - NODES_SHOWN} more" if len(nodes) > NODES_SHOWN else ""
        table.add_row(number, step["kind"], _printable(", ".join(nodes[:NODES_SHOWN])) + more, step.get("reason"))
    console.print(table)
    for number, step in steps if with_source else ():
        if step.get("source"):
            console.rule(f"step {number}")
            console.print(Syntax(step["source"], "c", background_color="default", word_wrap=True))
    kernels = sum(step["kind"] == "kernel" for _, step in steps)
    moved, scratch = decimal(plan["bytes_moved"]), decimal(plan["scratch_bytes"])
    console.print(f"\n{kernels} kernel{'s' * (kernels != 1)}, {moved} moved, {scratch} of scratch memory")


def _numbered(plan: dict[str, Any], prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for position, step in enumerate(plan["steps"], 1):
        yield f"{prefix}{position}", step
        for key, inner in step.items():
            if isinstance(inner, dict) and "steps" in inner:
                yield from _numbered(inner, f"{prefix}{position}.{key}.")


def _printable(text: str) -> str:
    """A model's names can't send codes to the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
