"""The Open Inference Protocol and Triton's extensions. Clients add fields of their own, which are ignored."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, RootModel, SkipValidation

from schemas.base import Reply, Sent, Size
from schemas.tensor import Values

Datatype = Literal[
    "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "FP16", "BF16", "FP32", "FP64"
]
Parameters = dict[str, bool | int | float | str | None]


class _Open(Sent):
    model_config = ConfigDict(extra="ignore")


class InferInput(_Open):
    name: str
    datatype: Datatype
    shape: Annotated[list[Size], Field(max_length=64)]
    data: SkipValidation[Values | None] = None
    """Flat or nested. Null among floats is NaN."""
    parameters: Parameters | None = None
    """With `binary_data_size`, the tensor's bytes follow the JSON."""


class WantedOutput(_Open):
    name: str
    parameters: Parameters | None = None
    """`binary_data` asks for its bytes after the JSON."""


class InferRequest(_Open):
    inputs: list[InferInput]
    outputs: list[WantedOutput] | None = None
    id: str | None = None
    parameters: Parameters | None = None
    """`binary_data_output`, and `timeout` in microseconds."""


class InferOutput(Reply):
    name: str
    datatype: Datatype
    shape: list[int]
    data: Values = None
    parameters: Parameters | None = None


class InferReply(Reply):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[InferOutput]


class InferenceError(Reply):
    error: str


class Live(Reply):
    live: bool


class Ready(Reply):
    ready: bool
    name: str | None = None


class ServerMetadata(Reply):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(Reply):
    name: str
    datatype: str
    shape: list[int]
    """-1 stands for any size."""


class ModelMetadata(Reply):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(Reply):
    name: str
    data_type: str
    dims: list[int]


class ModelConfig(Reply):
    name: str
    platform: str
    backend: str
    max_batch_size: int
    """Always 0, which says that `dims` include the batch."""
    input: list[TensorConfig]
    output: list[TensorConfig]


class Statistics(Reply):
    model_stats: list[dict[str, Any]]


class IndexRequest(_Open):
    ready: bool = False
    """Lists only the models that are loaded."""


class IndexEntry(Reply):
    name: str
    version: str
    state: Literal["READY", "UNAVAILABLE"]
    reason: str


class Index(RootModel[list[IndexEntry]]):
    pass


class LoadRequest(_Open):
    parameters: Parameters | None = None
    """`file:1/model.onnx` or `file:1/model.json` holds a model in base64. `config` is accepted and not needed."""


class Done(Reply):
    pass
