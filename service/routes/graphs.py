"""Stored graphs and their names."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from schemas.graph import NAME_PATTERN, Graph, GraphInfo, GraphPage, NameInfo, NameRequest
from service.access import require_api_key
from service.codecs.binary import RAW
from service.errors import GraphNotFound
from service.exchange import Current
from service.openapi import GRAPH_ERRORS, STORE_ERRORS, described
from service.reading import read_model, read_upload
from service.replies import Reply, json_reply
from service.routes import examples

Name = Annotated[str, examples.in_path("Letters, digits, `.`, `_` and `-`", "stable")]
NewName = Annotated[
    str | None,
    Query(
        description="A name to point at the graph",
        json_schema_extra={"pattern": NAME_PATTERN},
        openapi_examples={examples.NAME: {"value": examples.NAME}},
    ),
]
CHANGES = [Depends(require_api_key)]

router = APIRouter(tags=["Graphs"])


@router.post(
    "/v1/graphs",
    dependencies=CHANGES,
    **described(
        "Store a graph or an ONNX file",
        body=Graph,
        example=examples.GRAPH,
        also_takes=[RAW],
        replies={201: GraphInfo, 200: GraphInfo},
        errors=[*GRAPH_ERRORS, *STORE_ERRORS],
    ),
)
async def store_graph(exchange: Current, name: NewName = None) -> Reply:
    """It stays until it is deleted. The status is 200 if it was stored already."""
    graphs, library = exchange.service.graphs, exchange.service.library
    if name is not None:
        library.check_name(name)
    served = await graphs.from_upload(await read_upload(exchange))
    is_new = await graphs.store(served)
    if name is not None:
        await library.point(name, served.graph.id, [])
    return json_reply(await graphs.describe(served), 201 if is_new else 200)


@router.get(
    "/v1/graphs",
    **described("List stored graphs", replies={200: GraphPage}, errors=["invalid_request", "store_unavailable"]),
)
async def list_graphs(
    exchange: Current,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: Annotated[str, Query(description="The last page's `next`")] = "",
) -> Reply:
    """They come in the order of their ids."""
    library = exchange.service.library
    await library.refresh()
    catalog = library.catalog
    ids = sorted(graph_id for graph_id in catalog.graphs if graph_id > after)
    page = {id: {"id": id, "names": list[str](), "bytes": catalog.graphs[id].bytes} for id in ids[:limit]}
    for name, target in sorted(catalog.names.items()):
        if target.graph_id in page:
            page[target.graph_id]["names"].append(name)  # type: ignore[attr-defined]
    return json_reply({"graphs": list(page.values()), "next": ids[limit - 1] if len(ids) > limit else None})


@router.get(
    "/v1/graphs/{reference}",
    **described("Describe a graph", replies={200: GraphInfo}, errors=[*GRAPH_ERRORS, "overloaded"]),
)
async def describe_graph(exchange: Current, reference: examples.Reference) -> Reply:
    graphs = exchange.service.graphs
    return json_reply(await graphs.describe(await graphs.find(reference)))


@router.put(
    "/v1/names/{name}",
    dependencies=CHANGES,
    **described(
        "Point a name at a graph",
        body=NameRequest,
        example={"graph_id": examples.GRAPH_ID, "warm": [examples.SHAPES]},
        replies={200: NameInfo},
        errors=[*GRAPH_ERRORS, *STORE_ERRORS, "invalid_tensor"],
    ),
)
async def point_name(exchange: Current, name: Name) -> Reply:
    """The graph is warmed up for `warm`, and for the name's recent runs. Then the name moves atomically."""
    graphs, library = exchange.service.graphs, exchange.service.library
    library.check_name(name)
    request = await read_model(exchange, NameRequest)
    served = await graphs.find(request.graph_id)
    if request.graph_id not in library.catalog.graphs:
        await graphs.store(served)
    previous = await library.point(name, request.graph_id, request.warm, request.if_graph_id)
    return json_reply({"name": name, "graph_id": request.graph_id, "previous_graph_id": previous})


@router.delete(
    "/v1/names/{name}",
    dependencies=CHANGES,
    **described("Drop a name, and keep its graph", replies={204: None}, errors=["graph_not_found", *STORE_ERRORS]),
)
async def delete_name(exchange: Current, name: Name) -> Response:
    await exchange.service.library.delete(name, name_only=True)
    return Response(status_code=204)


@router.delete(
    "/v1/graphs/{reference}",
    dependencies=CHANGES,
    **described("Delete a graph", replies={204: None}, errors=["graph_not_found", *STORE_ERRORS]),
)
async def delete_graph(exchange: Current, reference: examples.Reference) -> Response:
    """By name, this drops the name, and the graph if it has no other. By id, the graph must have no name."""
    graphs = exchange.service.graphs
    try:
        graphs.forget(await exchange.service.library.delete(reference) or "")
    except GraphNotFound:
        if not graphs.forget(reference):
            raise
    return Response(status_code=204)
