"""The one exception tree. Each class has the stable code that the API reports."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import ClassVar

MAX_PROBLEMS = 100
_MAX_QUOTED = 100
_MAX_CANDIDATES = 2000


@dataclass(frozen=True)
class Problem:
    """One fault, with a JSON pointer to its place and the name of its node where it has one."""

    message: str
    pointer: str = ""
    node: str | None = None


class FusewireError(Exception):
    code: ClassVar[str]

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems = [Problem(problem) if isinstance(problem, str) else problem for problem in problems]

    def __str__(self) -> str:
        return "; ".join(problem.message for problem in self.problems)


class InvalidRequest(FusewireError):
    code = "invalid_request"


class InvalidGraph(FusewireError):
    code = "invalid_graph"


class UnsupportedOperator(InvalidGraph):
    code = "unsupported_operator"


class InvalidTensor(FusewireError):
    code = "invalid_tensor"


class IndexOutOfRange(FusewireError):
    code = "index_out_of_range"


class LimitExceeded(FusewireError):
    code = "limit_exceeded"


class DeviceLost(FusewireError):
    code = "device_lost"


class ContextNotFound(FusewireError):
    code = "context_not_found"


class TensorNotFound(FusewireError):
    code = "tensor_not_found"


class Conflict(FusewireError):
    code = "conflict"


class CorruptGraph(FusewireError):
    """A stored graph's file is damaged, or in a format that this release doesn't read."""

    code = "graph_not_found"


class Report:
    """Collects a graph's problems, so that they are refused together. It gives up at `MAX_PROBLEMS`."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._kind: type[InvalidGraph] = InvalidGraph

    def add(self, message: str, pointer: str = "", node: str | None = None) -> None:
        self.problems.append(Problem(message, pointer, node))
        if len(self.problems) >= MAX_PROBLEMS:
            self.refuse_if_any()

    def include(self, error: FusewireError, pointer: str = "", node: str | None = None, subject: str = "") -> None:
        """Adds an error's problems, whose pointers start at `pointer`, and whose messages are about `subject`."""
        if isinstance(error, UnsupportedOperator):
            self._kind = UnsupportedOperator
        for problem in error.problems:
            message = f"{subject}: {problem.message}" if subject else problem.message
            self.add(message, pointer + problem.pointer, problem.node or node)

    @contextmanager
    def catching(self, node: str | None = None, subject: str = "") -> Iterator[None]:
        """Goes on after a piece of the graph is refused."""
        try:
            yield
        except (InvalidTensor, InvalidGraph) as error:
            self.include(error, node=node, subject=subject)

    def refuse_if_any(self) -> None:
        if self.problems:
            raise self._kind(*self.problems[:MAX_PROBLEMS]) from None


def pointer_to(*keys: object) -> str:
    """A JSON pointer (RFC 6901)."""
    escaped = (str(key).replace("~", "~0").replace("/", "~1") for key in keys)
    return "".join(f"/{key}" for key in escaped).encode(errors="replace").decode()


def quoted(value: object) -> str:
    """A caller's value as a message shows it: short, printable, and without the contents of a container."""
    match value:
        case str():
            return repr(value[:_MAX_QUOTED]) + "..." * (len(value) > _MAX_QUOTED)
        case None | bool():
            return {None: "null", True: "true", False: "false"}[value]
        case int() if value.bit_length() > 128:
            return f"an integer of {value.bit_length()} bits"
        case int() | float():
            return repr(value)
        case list():
            return "a list"
    return "an object" if isinstance(value, dict) else f"a value of type {type(value).__name__}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name, or nothing where no known name is near."""
    spellings = {candidate.lower()[:_MAX_QUOTED]: candidate for candidate in islice(known, _MAX_CANDIDATES)}
    near = get_close_matches(name[:_MAX_QUOTED].lower(), spellings, n=1)
    return f"; did you mean {quoted(spellings[near[0]])}?" if near else ""
