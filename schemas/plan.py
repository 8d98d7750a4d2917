"""Plans, and what the server can run them with."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, SkipValidation

from schemas.base import Reply, Sent, Shapes
from schemas.graph import Graph
from schemas.run import Options


class ShapesRequest(Sent):
    shapes: Shapes = Field(default_factory=dict)
    """The inputs' shapes. A size that nothing settles is 1."""
    options: Options | None = None


class CompileRequest(ShapesRequest):
    tune: bool = False
    """Also searches for the fastest schedules."""


class PlanRequest(ShapesRequest):
    graph: SkipValidation[Graph | None] = None
    graph_id: str | None = None
    """An id or a name, instead of `graph`."""
    outline: bool = False
    """Adds the graph's nodes and edges, from which the playground draws it."""


class Step(Reply):
    """A step of a plan. `loop` and `if` steps also hold plans."""

    model_config = ConfigDict(extra="allow")

    kind: Literal["kernel", "host", "copy", "loop", "if"]
    nodes: list[str]
    source: str | None = None
    """A kernel's OpenCL C."""
    reason: str | None = None
    """Why a kernel was not fused with the next."""


class Plan(Reply):
    model_config = ConfigDict(extra="allow")

    steps: list[Step]
    scratch_bytes: int
    bytes_moved: int


class Device(Reply):
    id: str
    name: str
    kind: Literal["cpu", "gpu", "reference"]
    platform: str
    default: bool


class Devices(Reply):
    devices: list[Device]
    default: str


class Operators(Reply):
    opset: int
    operators: list[dict[str, Any]]
    """Each one's name, inputs, outputs, types, attributes and defaults."""


class Health(Reply):
    status: Literal["ok"]
