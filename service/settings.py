"""Every setting. Each is also a flag of `fusewire serve`, and an environment variable that starts with FUSEWIRE_."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    DirectoryPath,
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from engine.graph.limits import GraphLimits
from engine.runtime.limits import GIB, MIB, Limits
from service.codecs.json_in import USUAL_DEPTH

EngineLimits = TypeVar("EngineLimits", Limits, GraphLimits)

Bytes = Annotated[int, BeforeValidator(TypeAdapter(ByteSize).validate_python), AfterValidator(int), Field(ge=0)]
Key = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]+$")]
Origin = Annotated[
    str,
    StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^(\*|[A-Za-z][\w+.-]*://[^/\s]+/?)$"),
    AfterValidator(lambda origin: origin.removesuffix("/")),
]
Origins = Annotated[list[Origin], NoDecode, BeforeValidator(lambda x: x.split(",") if isinstance(x, str) else x)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FUSEWIRE_", env_ignore_empty=True, use_attribute_docstrings=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a key."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on; 0 picks a free one."""
    root_path: str = ""
    """The path prefix that a proxy strips, such as /fusewire."""
    data_dir: Path = Field(default_factory=lambda: user_data_path("fusewire"))
    """Holds graphs/, which is your data, and cache/, which may be deleted at any time."""
    store: str | None = None
    """A shared folder or a bucket, such as s3://bucket/prefix, to keep the graphs in instead."""
    models: DirectoryPath | None = None
    """A folder whose .onnx and .json files are stored under their stems, and warmed up."""
    device: str | None = None
    """The default device, by an id from `fusewire devices`. A GPU is preferred."""
    workers: Annotated[int, Field(ge=0)] = 2
    """Processes that compile graphs and parse large uploads. With 0, the server does that itself."""

    api_key: Key | None = Field(default=None, repr=False)
    """The key that may do everything."""
    run_key: Key | None = Field(default=None, repr=False)
    """A key that may run, validate and plan, but not store, rename or delete graphs."""
    no_auth: bool = False
    """Asks for no key, on any address and under any host name."""
    cors_origin: Origins = Field(default_factory=list)
    """A web origin that may call the service. Repeat the flag, or put commas in the variable."""

    queue_requests: PositiveInt = 1024
    """Requests that may be waiting or running. More get 503."""
    queue_bytes: Bytes = 4 * GIB
    """Bytes of request bodies that may be held at once. More get 503."""
    max_batch: PositiveInt = 32
    """Queued requests that may share one run; 1 turns batching off."""
    timeout_s: PositiveFloat = 600.0
    """The deadline of a run that sets none."""
    idle_timeout_s: PositiveInt = 75
    """How long an idle connection or a stalled upload is kept."""
    drain_delay_s: Annotated[int, Field(ge=0)] = 0
    """How long to go on accepting connections after SIGTERM, while a load balancer catches up."""
    drain_s: PositiveInt = 60
    """How long requests in flight then get to finish."""
    store_poll_s: PositiveFloat = 1.0
    """How often to look for other replicas' changes to the store."""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least level logged: debug, info, warning or error."""
    access_log: bool = False
    """Logs every request, and not only changes to the store and the server's own faults."""
    telemetry: bool = Field(default_factory=lambda: any(name.startswith("OTEL_") for name in os.environ))
    """Traces requests with OpenTelemetry. It is on if any OTEL_ variable is set."""

    max_body_bytes: Bytes = 2 * GIB
    """A request's body, after inflating."""
    max_json_bytes: Bytes = 256 * MIB
    """The JSON in a request's body, which takes several times its size to parse."""
    max_json_depth: Annotated[int, Field(ge=8, le=512)] = USUAL_DEPTH
    """Nested lists and objects in JSON."""
    max_reply_values: PositiveInt = 50_000_000
    """Numbers and lists in a reply with nested data. The binary encodings have no such limit."""
    max_nodes: PositiveInt = GraphLimits.max_nodes
    """Nodes in a graph, with calls, functions and subgraphs counted in."""
    max_nesting: PositiveInt = GraphLimits.max_nesting
    """Nested subgraphs and functions."""
    max_rank: PositiveInt = GraphLimits.max_rank
    """Dimensions of a tensor in a graph."""
    run_bytes: Bytes = Limits.run_bytes
    """Inputs, outputs and scratch memory of one run."""
    run_operations: PositiveInt = Limits.run_operations
    """Arithmetic operations in one run."""
    compile_s: PositiveFloat = Limits.compile_s
    """Time to import, validate or compile one graph."""
    compile_bytes: Bytes = Limits.compile_bytes
    """Memory of one compile worker."""
    memory_bytes: Bytes | None = Limits.memory_bytes
    """All that the engine holds on one device. By default, most of the device's or the container's memory."""
    contexts: PositiveInt = Limits.contexts
    """Contexts that may exist at once."""
    context_bytes: Bytes = Limits.context_bytes
    """The size of all the tensors in one context."""
    context_tensors: PositiveInt = Limits.context_tensors
    """The number of tensors in one context."""
    context_idle_s: PositiveFloat = Limits.context_idle_s
    """How long an unused context is kept."""
    max_store_bytes: Bytes = 64 * GIB
    """All stored graphs together."""
    max_store_entries: PositiveInt = 20_000
    """Stored graphs and names together."""
    cache_graph_bytes: Bytes = GIB
    """Graphs that were sent with a run, and are remembered by id."""
    cache_memory_bytes: Bytes = Limits.cache_memory_bytes
    """Plans and programs in memory."""
    cache_disk_bytes: Bytes = Limits.cache_disk_bytes
    """Plans and programs in cache/."""

    @model_validator(mode="after")
    def _keys_make_sense(self) -> Self:
        if self.no_auth and (self.api_key or self.run_key):
            raise ValueError("no_auth can't be combined with a key")
        if self.api_key and self.api_key == self.run_key:
            raise ValueError("run_key must differ from api_key")
        return self

    def limits(self, kind: type[EngineLimits]) -> EngineLimits:
        """The engine's record of limits, from the settings of the same names."""
        names = {field.name for field in fields(kind)}
        return kind(**self.model_dump(include=names))
