"""The standing peer: ONNX Runtime behind plain FastAPI, with orjson, and nothing validated."""

import os

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Request, Response

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ["PEER_THREADS"])
session = onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)
app = FastAPI()


@app.post("/json")
async def from_json(request: Request) -> Response:
    inputs = orjson.loads(await request.body())["inputs"]
    [y] = session.run(None, {"x": np.array(inputs["x"], np.float32)})
    return Response(orjson.dumps({"y": y}, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


@app.post("/binary")
async def from_bytes(request: Request) -> Response:
    [y] = session.run(None, {"x": np.frombuffer(await request.body(), np.float32)})
    return Response(y.tobytes(), media_type="application/octet-stream")
