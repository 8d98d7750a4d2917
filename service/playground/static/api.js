// The calls that the page makes. Paths are relative, so that it works under a prefix.

import { byId } from "./dom.js";
import { joined, pointerTo, Refusal } from "./source.js";
import { madeUp, readReply, shapeOf } from "./tensors.js";

const FIELDS = ["graph", "graph_id", "inputs", "shapes", "options"];
const MOST_RUNS = 9;
const TIMING_MS = 700;

async function post(path, body, signal, headers = {}) {
  const key = byId("key").value.trim();
  headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }), ...headers };
  const reply = await fetch(path, { method: "POST", body, headers, signal });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({ detail: `${reply.status} ${reply.statusText}` }));
  throw new Refusal(problem.errors?.length ? problem.errors : [{ message: problem.detail }], reply.status);
}

/** Stores an ONNX file under a name that no other use is likely to have. */
export async function store(file, signal) {
  const name = `playground-${file.name.replace(/\.onnx$/i, "").replace(/[^\w.-]/g, "_").slice(0, 100)}`;
  const reply = await post(`v1/graphs?name=${name}`, file, signal, { "Content-Type": "application/octet-stream" });
  return { ...(await reply.json()), name };
}

/** One request from the editor: its plan first, then its runs. */
export class Trial {
  constructor(source, signal) {
    const unknown = Object.keys(source.value ?? {}).filter((key) => !FIELDS.includes(key));
    if (unknown.length) {
      const message = (key) => `"${key}" is not one of ${FIELDS.join(", ")}`;
      throw new Refusal(unknown.map((key) => ({ message: message(key), pointer: pointerTo("", key) })));
    }
    Object.assign(this, { source, signal, inputs: {}, shapes: {}, options: {} }, source.value);
  }

  async plan() {
    const given = Object.entries(this.inputs).map(([name, tensor]) => [name, shapeOf(tensor)]);
    this.shapes = { ...this.shapes, ...Object.fromEntries(given) };
    const body = joined({
      graph: this.source.raw("/graph"),
      graph_id: this.source.raw("/graph_id"),
      options: this.source.raw("/options"),
      shapes: JSON.stringify(this.shapes),
      outline: true,
    });
    const plan = await (await post("v1/plan", body, this.signal)).json();
    this.#gatherInputs(plan.outline.inputs);
    return plan;
  }

  #gatherInputs(declared) {
    const sizes = new Map();
    for (const [name, shape] of Object.entries(this.shapes)) {
      declared[name]?.shape?.forEach((size, axis) => typeof size === "string" && sizes.set(size, shape[axis]));
    }
    const tensors = Object.entries(declared).map(([name, { dtype, shape }]) => {
      const settled = (shape ?? []).map((size) => (typeof size === "number" ? size : (sizes.get(size) ?? 1)));
      const typed = this.source.raw(pointerTo("/inputs", name));
      return [name, typed ?? JSON.stringify(madeUp(dtype, this.shapes[name] ?? settled))];
    });
    this.tensors = joined(Object.fromEntries(tensors));
  }

  async run(options) {
    const path = this.graph ? "v1/run" : `v1/graphs/${encodeURIComponent(this.graph_id)}/run`;
    const fields = { graph: this.source.raw("/graph"), inputs: this.tensors };
    const body = joined({ ...fields, options: JSON.stringify({ ...this.options, ...options }) });
    const reply = await post(path, body, this.signal, { Accept: "application/x-safetensors" });
    return readReply(await reply.arrayBuffer());
  }

  /** The median of a few runs, after one to warm up. */
  async time(options) {
    await this.run(options);
    const [runs, deadline] = [[], performance.now() + TIMING_MS];
    do runs.push(await this.run(options));
    while (runs.length < MOST_RUNS && performance.now() < deadline);
    return runs.sort((a, b) => a.stats.run_ms - b.stats.run_ms)[(runs.length - 1) >> 1];
  }
}
