"""What `fusewire run` and `fusewire plan` do."""

import asyncio
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

import fusewire
from engine.api import Engine
from engine.dtypes import Array
from engine.errors import InvalidRequest, quoted
from engine.graph.model import Graph
from schemas.run import Options
from service.codecs.json_out import tensor_json
from service.reading import run_options
from service.routes.run_query import parse_shape
from service.settings import Settings
from service.state import Service, open_engine


def load_arrays(arguments: list[str]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for argument in arguments:
        name, equals, file = argument.partition("=")
        path = Path(file if equals else argument).expanduser()
        try:
            loaded = np.load(path, allow_pickle=False)
            found = {name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except OSError as error:
            raise InvalidRequest(f"{path} can't be read: {error.strerror}") from None
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise InvalidRequest(f"{path} is not a .npy or .npz file of numbers") from None
        if isinstance(loaded, np.ndarray) != bool(equals):
            raise InvalidRequest(f"an input is NAME=FILE.npy or FILE.npz, got {quoted(argument)}")
        if twice := arrays.keys() & found.keys():
            raise InvalidRequest(f"input {quoted(min(twice))} is given twice")
        arrays |= {key: x.astype(x.dtype.newbyteorder("="), order="C", copy=False) for key, x in found.items()}
    return arrays


def parse_shapes(arguments: list[str]) -> dict[str, list[int]]:
    if wrong := [argument for argument in arguments if "=" not in argument]:
        raise InvalidRequest(f"a shape is given as NAME=1,3,224,224, got {quoted(wrong[0])}")
    return {name: parse_shape(sizes) for name, _, sizes in (argument.rpartition("=") for argument in arguments)}


def run_here(settings: Settings, path: Path, inputs: dict[str, Array], options: Options) -> dict[str, Array]:
    with _progress() as stage, _opened(settings, path, stage) as (engine, graph):
        stage(f"Compiling {len(graph.nodes):,} nodes")
        engine.prepare(graph, inputs, run_options(options))
        stage("Running")
        return engine.run(graph, inputs, run_options(options)).outputs


def plan_here(settings: Settings, path: Path, shapes: dict[str, list[int]], options: Options) -> dict[str, Any]:
    with _progress() as stage, _opened(settings, path, stage) as (engine, graph):
        stage(f"Planning {len(graph.nodes):,} nodes")
        return {"graph_id": graph.id, **engine.plan(graph, shapes, run_options(options))}


def run_remotely(url: str, key: str | None, path: Path, inputs: dict[str, Array], options: Options) -> dict[str, Array]:
    """Validating leaves the graph in the server's cache, so nothing is stored and the run key will do."""
    with _progress() as stage, fusewire.Client(url, key) as client:
        try:
            stage(f"Sending {path.name}")
            graph_id = client.validate(path)["id"]
            stage("Compiling and running")
            return dict(client.run(graph_id, inputs, **options.model_dump()))
        except (fusewire.FusewireError, ValueError) as error:
            raise InvalidRequest(str(error)) from None


def deliver(outputs: dict[str, Array], path: Path | None) -> None:
    """`numpy.savez` would take an output called `file` for its own argument."""
    if path is None:
        document = {name: tensor_json(array, "data") for name, array in outputs.items()}
        sys.stdout.buffer.write(orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE))
        return
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(np.float32) if array.dtype.kind == "V" else array)
    except OSError as error:
        raise InvalidRequest(f"{path} can't be written: {error.strerror}") from None


@contextmanager
def _opened(settings: Settings, path: Path, stage: Callable[[str], None]) -> Iterator[tuple[Engine, Graph]]:
    """A graph may call those in the data folder's store."""
    stage(f"Reading {path.name}")
    with open_engine(settings) as engine:
        yield engine, asyncio.run(Service(settings, engine).graphs.from_file(path)).graph


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Shows the stage and the time so far, on a terminal only."""
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=None)
        yield lambda description: progress.update(task, description=description)
