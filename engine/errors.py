"""The one exception tree. Each class has the stable code that the API reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import ClassVar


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


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name, or nothing where no known name is near."""
    spellings = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name.lower()[:100], spellings, n=1)
    return f"; did you mean '{spellings[near[0]]}'?" if near else ""
