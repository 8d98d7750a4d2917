"""Runs and contexts. Tensors and graphs pass through these models unread."""

from typing import Annotated, Literal

from pydantic import Field, SkipValidation

from schemas.base import Integer, Reply, Sent
from schemas.graph import Graph, GraphId
from schemas.tensor import Tensor, TensorType, Values

Encoding = Literal["data", "base64"]


class Options(Sent):
    precision: Literal["float32", "tf32", "float16"] = "float32"
    """`tf32` and `float16` permit rounding float32 work to that."""
    fuse: bool = True
    device: str | None = None
    """An id from `/v1/devices`."""
    profile: bool = False
    """Adds `stats.profile`, a time for each step."""
    timeout_s: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """A deadline for queueing, compiling and running together."""


class TensorRef(Sent):
    ref: str
    """The name of a tensor in the run's context."""


class StoredRunRequest(Sent):
    inputs: dict[str, SkipValidation[Tensor | TensorRef | Values]] = Field(default_factory=dict)
    outputs: list[str] | None = None
    """The outputs to fetch. By default, all."""
    encoding: Encoding = "data"
    options: Options | None = None
    context: str | None = None
    keep: dict[str, Annotated[str, Field(min_length=1)]] | None = None
    """From outputs to the names that they take in the context, instead of being returned."""
    if_version: Integer | None = None
    """The run happens only if the context is at this version."""


class RunRequest(StoredRunRequest):
    graph: SkipValidation[Graph]


class StepTime(Reply):
    kernel: str
    nodes: list[str]
    ms: float


class Stats(Reply):
    cache: Literal["memory", "disk", "miss"]
    device: str
    kernels: int
    """Launches in this run."""
    builds: int
    """OpenCL programs compiled from source for it."""
    compile_ms: float
    run_ms: float
    batch_size: int
    """Requests that shared the launches."""
    profile: list[StepTime] | None = None


class RunReply(Reply):
    graph_id: GraphId
    outputs: dict[str, Tensor]
    stats: Stats
    context_version: int | None = None


class ContextRequest(Sent):
    tensors: dict[str, SkipValidation[Tensor]] = Field(default_factory=dict)


class ContextInfo(Reply):
    id: str
    version: int
    expires_in_s: float
    """Each use starts this again."""
    tensors: dict[str, TensorType]


class ContextVersion(Reply):
    context_version: int
