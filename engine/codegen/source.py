"""A writer of indented C, in which a statement can go into any block that is still open."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Source:
    def __init__(self) -> None:
        self._blocks: list[list[str]] = [[]]
        self._names: Counter[str] = Counter()

    @property
    def depth(self) -> int:
        return len(self._blocks) - 1

    def fresh(self, stem: str) -> str:
        self._names[stem] += 1
        return f"{stem}{self._names[stem] - 1}"

    def line(self, text: str, depth: int | None = None) -> None:
        """Adds a statement. In an outer block it comes just before the inner block that is open."""
        depth = self.depth if depth is None else depth
        self._blocks[depth].append("    " * (depth + 1) + text)

    @contextmanager
    def block(self, *header: str) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = self._blocks.pop()
        for text in (*header[:-1], f"{header[-1]} {{"):
            self.line(text)
        self._blocks[-1] += body
        self.line("}")

    def text(self) -> str:
        return "\n".join(self._blocks[0])
