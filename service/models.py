"""The models folder: each file in it is stored under its stem."""

from collections import Counter
from pathlib import Path

from engine.errors import FusewireError, InvalidRequest
from service.graphs import Graphs
from service.library import Library


async def store_models(folder: Path, graphs: Graphs, library: Library) -> None:
    paths = [path for path in sorted(folder.iterdir()) if _is_model(path)]
    if repeated := [stem for stem, count in Counter(path.stem for path in paths).items() if count > 1]:
        raise InvalidRequest(f"{folder} has two files named '{repeated[0]}'")
    waiting = {path.stem: path for path in paths}

    async def store(name: str) -> None:
        """Does nothing for a name that is not a waiting file. A graph's callees are stored before it."""
        if (path := waiting.pop(name, None)) is None:
            return
        try:
            served = await graphs.from_file(path, before_call=store)
            await graphs.store(served)
            await library.point(name, served.graph.id, [])
        except FusewireError as error:
            raise type(error)(f"{path}: {error}") from None
        library.names.fixed.add(name)

    for path in paths:
        await store(path.stem)


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", ".json") and not path.name.startswith(".") and path.is_file()
