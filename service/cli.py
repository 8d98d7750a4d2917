"""The `fusewire` command. Each command imports what it needs, so that the others start quickly."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from rich.console import Console
from rich.table import Table

from engine.errors import FusewireError
from schemas.run import Options
from service.settings import Settings

app = typer.Typer(
    help="Runs operator graphs and ONNX models as fused OpenCL kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

GraphFile = Annotated[Path, typer.Argument(help="A JSON graph or an ONNX file.", exists=True, dir_okay=False)]
Device = Annotated[str | None, typer.Option(help="An id from `fusewire devices`.")]
Fuse = Annotated[bool, typer.Option(help="Without it, each operator has kernels of its own.")]
Precision = Annotated[str, typer.Option(help="float32, or tf32 or float16, which permit rounding to that.")]


def serve(**flags: Any) -> None:
    """Start the service. Each flag is also an environment variable: FUSEWIRE_PORT and so on."""
    from service import server

    with _plain_errors():
        server.serve(_settings(**flags))


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    """Values stay text, for `Settings` to check as it does the environment's."""
    kind: Any = bool if field.annotation is bool else list[str] if name == "cors_origin" else str
    default = field.get_default(call_default_factory=True)
    shown = str(default) if default and kind is str else False
    option = typer.Option("--" + name.replace("_", "-"), help=field.description, show_default=shown, metavar="")
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


_FLAGS = [_flag(name, field) for name, field in Settings.model_fields.items()]
serve.__signature__ = inspect.Signature(_FLAGS)  # type: ignore[attr-defined]
serve.__annotations__ = {flag.name: flag.annotation for flag in _FLAGS}
app.command()(serve)


@app.command()
def run(
    graph: GraphFile,
    inputs: Annotated[list[str] | None, typer.Argument(help="Each is NAME=FILE.npy, or a FILE.npz.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Saves the outputs as .npz.")] = None,
    url: Annotated[str | None, typer.Option(help="A server to run on, instead of this process.")] = None,
    api_key: Annotated[str | None, typer.Option(help="That server's key.", envvar="FUSEWIRE_API_KEY")] = None,
    device: Device = None,
    precision: Precision = "float32",
    fuse: Fuse = True,
) -> None:
    """Run a graph once, and print or save its outputs."""
    from service import local

    with _plain_errors():
        options = Options.model_validate({"precision": precision, "fuse": fuse, "device": device})
        arrays = local.load_arrays(inputs or [])
        if url:
            outputs = local.run_remotely(url, api_key, graph, arrays, options)
        else:
            outputs = local.run_here(_settings(device=device, workers=0), graph, arrays, options)
        local.deliver(outputs, output)


@app.command()
def plan(
    graph: GraphFile,
    shape: Annotated[list[str] | None, typer.Option(help="An input's shape, as x=1,3,224,224. Repeat it.")] = None,
    source: Annotated[bool, typer.Option("--source", help="Prints each kernel's OpenCL C too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Prints the plan as /v1/plan gives it.")] = False,
    device: Device = None,
    precision: Precision = "float32",
    fuse: Fuse = True,
) -> None:
    """Show the kernels that a graph becomes, and why fusion stops where it does."""
    from service import local
    from service.plan_text import print_plan

    with _plain_errors():
        options = Options.model_validate({"precision": precision, "fuse": fuse, "device": device})
        made = local.plan_here(_settings(device=device, workers=0), graph, local.parse_shapes(shape or []), options)
    if as_json:
        Console().print_json(data=made)
    else:
        print_plan(made, with_source=source)


@app.command()
def devices() -> None:
    """List the devices. The default has a star."""
    from engine.runtime.devices import Devices

    with _plain_errors():
        found = Devices(_settings().device, None, None)
    table = Table("", "id", "kind", "name", "platform", box=None)
    for each in found.values():
        table.add_row("*" if each is found.default else "", each.id, each.kind, each.name, each.platform)
    Console(markup=False).print(table)


def _settings(**flags: Any) -> Settings:
    return Settings(**{name: value for name, value in flags.items() if value is not None})


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        for each in error.errors():
            flag = "".join(f"--{name} ".replace("_", "-") for name in each["loc"][:1])
            typer.echo(f"error: {flag}{'is wrong: ' * bool(flag)}{each['msg'].removeprefix('Value error, ')}", err=True)
        raise typer.Exit(2) from None
    except FusewireError as error:
        for problem in error.problems:
            typer.echo(f"error: {problem.message}" + (f" (at {problem.pointer})" if problem.pointer else ""), err=True)
        raise typer.Exit(1) from None
