// Draws a plan's graph, with each step as a group around its nodes. In a large graph a step is one box.

import { layout } from "./dagre.js";
import { byId, plural, svg, typeName } from "./dom.js";

const MOST_NODES = 80;
const MOST_BOXES = 1500;
const LONGEST_WIRE = 12; // In steps. A mask that every layer reads would otherwise tangle a large graph.
const MARGIN = 18;

const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function box(v, title, note, fields) {
  [title, note] = [clipped(title, 32), clipped(note, 32)];
  const width = Math.max(64, title.length * 7.6 + 24, note.length * 5.8 + 24);
  return { v, title, note, width, height: note ? 40 : 28, ...fields };
}

/** The operators that a step covers, each once. */
export function operatorsOf(step, { nodes }) {
  const labels = new Set(step.nodes);
  return [...new Set(nodes.filter((node) => labels.has(node.label)).map((node) => node.op))];
}

/** The step in which each node is drawn: the first that covers it, or the last of a run that all do. */
function homes(steps) {
  const stepOf = new Map();
  steps.forEach(({ nodes }, step) => {
    for (const label of nodes) if ((stepOf.get(label) ?? step - 1) === step - 1) stepOf.set(label, step);
  });
  return stepOf;
}

/** The boxes and wires to lay out. */
function diagram({ steps, outline }) {
  const detailed = outline.nodes.length <= MOST_NODES;
  const stepOf = homes(steps);
  const [boxes, wires, origins] = [new Map(), new Map(), new Map()];
  const add = (entry) => boxes.set(entry.v, entry);
  const originsOf = (values) => [...new Set(values.flatMap((value) => origins.get(value) ?? []))];
  const connect = (values, w) => {
    const isFar = (v) => !detailed && boxes.get(w).step - boxes.get(v).step > LONGEST_WIRE;
    for (const v of originsOf(values)) if (v !== w && !isFar(v)) wires.set(`${v} ${w}`, { v, w });
  };

  Object.entries(outline.inputs).forEach(([name, type], position) => {
    add(box(`input${position}`, name, typeName(type), { kind: "port" }));
    origins.set(name, [`input${position}`]);
  });
  outline.nodes.forEach((node, position) => {
    const step = stepOf.get(node.label);
    const group = step === undefined ? undefined : `step${step}`;
    const v = detailed ? `node${position}` : group;
    if (group && !boxes.has(group)) {
      const title = operatorsOf(steps[step], outline).join(" ");
      const note = `step ${step + 1} · ${plural(steps[step].nodes.length, "node")}`;
      add(detailed ? { v: group, step, width: 0, height: 0 } : box(group, title, note, { step, kind: "kernel" }));
    }
    if (detailed) {
      const note = node.outputs.includes(node.label) ? "" : node.label;
      add(box(v, node.op, note, { step, parent: group, kind: group ? "" : "folded", label: node.label }));
    }
    if (v) connect(node.inputs, v);
    const passed = ["Shape", "Size"].includes(node.op) ? [] : originsOf(node.inputs);
    for (const value of node.outputs) origins.set(value, v ? [v] : passed);
  });
  Object.entries(outline.outputs).forEach(([name, value], position) => {
    add(box(`output${position}`, name, "", { kind: "port" }));
    connect([value], `output${position}`);
  });
  const defaults = { minlen: 1, weight: 1, width: 0, height: 0, labeloffset: 10, labelpos: "r" };
  return { boxes: [...boxes.values()], wires: [...wires.values()].map((wire) => ({ ...wire, ...defaults })) };
}

function drawBox({ x, y, width, height, title, note, kind, step, label }) {
  const frame = { x: x - width / 2, y: y - height / 2, width, height, rx: kind === "port" ? height / 2 : 7 };
  const attributes = step === undefined ? {} : { "data-step": step };
  if (title === undefined) {
    const badge = svg("text", { x: frame.x + 13, y: frame.y + 14, class: "badge" }, `${step + 1}`);
    return svg("g", { class: "kernel", ...attributes }, svg("rect", { ...frame, rx: 12 }), badge);
  }
  const hint = kind === "folded" ? `${label}: worked out ahead of the run` : (label ?? title);
  const lines = [svg("text", { x, y: note ? y - 7 : y, class: "op" }, title)];
  if (note) lines.push(svg("text", { x, y: y + 9, class: "note" }, note));
  return svg("g", { class: `node ${kind}`, ...attributes }, svg("title", {}, hint), svg("rect", frame), lines);
}

/** A curve from the foot of one box to the head of another, upright at each point that the layout gave it. */
function drawWire({ points }, from, to) {
  const anchor = ({ x, y, width, height }, side, towards) => {
    const reach = width / 2 - 22;
    return { x: x + Math.max(-reach, Math.min(reach, towards.x - x)), y: y + (side * height) / 2 };
  };
  const between = points.length > 5 ? points.slice(2, -2) : [];
  const path = [anchor(from, 1, between[0] ?? to), ...between];
  path.push(anchor(to, -1, path.at(-1)));
  const curves = path.slice(1).map(({ x, y }, before) => {
    const middle = (path[before].y + y) / 2;
    return `C${path[before].x},${middle} ${x},${middle} ${x},${y}`;
  });
  const d = `M${path[0].x},${path[0].y} ${curves.join(" ")}`;
  return svg("path", { d, class: "wire", "marker-end": "url(#arrow)" });
}

/** The box around some boxes or points. */
function bounds(items, marginX, marginY) {
  const [[x, width], [y, height]] = [["x", "width", marginX], ["y", "height", marginY]].map(([axis, size, margin]) => {
    const low = Math.min(...items.map((item) => item[axis] - (item[size] ?? 0) / 2));
    const high = Math.max(...items.map((item) => item[axis] + (item[size] ?? 0) / 2));
    return [(low + high) / 2, high - low + 2 * margin];
  });
  return { x, y, width, height };
}

/** Returns the first step that is drawn. */
export function draw(plan) {
  const { boxes, wires } = diagram(plan);
  const pane = byId("drawing");
  if (boxes.length > MOST_BOXES) {
    pane.replaceChildren(`${plan.steps.length} steps are too many to draw.`);
    return 0;
  }
  layout(boxes, wires, { nodesep: 26, ranksep: 26 }, {});
  const groups = boxes.filter(({ title }) => title === undefined);
  const nodes = new Map(boxes.filter(({ title }) => title !== undefined).map((node) => [node.v, node]));
  for (const group of groups) Object.assign(group, bounds(boxes.filter(({ parent }) => parent === group.v), 26, 12));

  const { x, y, width, height } = bounds([...boxes, ...wires.flatMap((wire) => wire.points)], MARGIN, MARGIN);
  const scale = Math.max(0.7, Math.min(1.1, (pane.clientWidth - 16) / width, (pane.clientHeight - 4) / height));
  const marker = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: 90 };
  pane.replaceChildren(svg(
    "svg",
    { viewBox: `${x - width / 2} ${y - height / 2} ${width} ${height}`, width: width * scale, height: height * scale },
    svg("marker", marker, svg("path", { d: "M0,0 L8,4 L0,8z" })),
    groups.map(drawBox),
    wires.map((wire) => drawWire(wire, nodes.get(wire.v), nodes.get(wire.w))),
    [...nodes.values()].map(drawBox),
  ));
  pane.scrollTo((pane.scrollWidth - pane.clientWidth) / 2, 0);
  return Math.min(...boxes.map(({ step }) => step ?? Infinity));
}

export function highlight(step) {
  for (const group of byId("drawing").querySelectorAll(".kernel")) {
    const chosen = group.classList.toggle("chosen", group.dataset.step === `${step}`);
    if (chosen) group.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}
