// Draws a plan's graph, with each step as a group around its nodes. In a large graph a step is one box.

import { layout } from "./dagre.js";
import { byId, plural, svg, typeName } from "./dom.js";

const MOST_NODES = 80;
const MOST_BOXES = 1500;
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

/** The boxes and wires to lay out. A node that several steps compute is drawn in the first. */
function diagram({ steps, outline }) {
  const detailed = outline.nodes.length <= MOST_NODES;
  const stepOf = new Map(steps.flatMap(({ nodes }, step) => nodes.map((label) => [label, step])).reverse());
  const [boxes, wires, origins] = [new Map(), new Map(), new Map()];
  const add = (entry) => boxes.set(entry.v, entry);
  const originsOf = (values) => [...new Set(values.flatMap((value) => origins.get(value) ?? []))];
  const connect = (values, w) => {
    for (const v of originsOf(values)) if (v !== w) wires.set(`${v} ${w}`, { v, w });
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
    const badge = svg("text", { x: frame.x + 12, y: frame.y + 12, class: "badge" }, `${step + 1}`);
    return svg("g", { class: "kernel", ...attributes }, svg("rect", { ...frame, rx: 12 }), badge);
  }
  const hint = kind === "folded" ? `${label}: worked out ahead of the run` : (label ?? title);
  const lines = [svg("text", { x, y: note ? y - 7 : y, class: "op" }, title)];
  if (note) lines.push(svg("text", { x, y: y + 9, class: "note" }, note));
  return svg("g", { class: `node ${kind}`, ...attributes }, svg("title", {}, hint), svg("rect", frame), lines);
}

/** A curve from the first point to the last that rounds the corners between. */
function drawWire({ points }) {
  const bends = points.slice(1, -1).map((point, position) => {
    const next = points[position + 2];
    return `Q${point.x},${point.y} ${(point.x + next.x) / 2},${(point.y + next.y) / 2}`;
  });
  const d = `M${points[0].x},${points[0].y} ${bends.join(" ")} L${points.at(-1).x},${points.at(-1).y}`;
  return svg("path", { d, class: "wire", "marker-end": "url(#arrow)" });
}

export function draw(plan) {
  const { boxes, wires } = diagram(plan);
  const pane = byId("drawing");
  if (boxes.length > MOST_BOXES) return pane.replaceChildren(`${plan.steps.length} steps are too many to draw.`);
  layout(boxes, wires, { nodesep: 22, ranksep: 11 }, {});

  const corners = boxes.flatMap(({ x, y, width, height }) => [-1, 1].map((side) => ({
    x: x + (side * width) / 2,
    y: y + (side * height) / 2,
  })));
  const points = [...corners, ...wires.flatMap((wire) => wire.points)];
  const [[left, width], [top, height]] = ["x", "y"].map((axis) => {
    const values = points.map((point) => point[axis]).sort((a, b) => a - b);
    return [values[0] - MARGIN, values.at(-1) - values[0] + 2 * MARGIN];
  });
  const scale = Math.max(0.7, Math.min(1.1, (pane.clientWidth - 16) / width, pane.clientHeight / height));
  const marker = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" };
  const groups = boxes.filter(({ title }) => title === undefined);
  const others = boxes.filter(({ title }) => title !== undefined);
  pane.replaceChildren(svg(
    "svg",
    { viewBox: `${left} ${top} ${width} ${height}`, width: width * scale, height: height * scale },
    svg("marker", marker, svg("path", { d: "M0,0 L8,4 L0,8z" })),
    groups.map(drawBox),
    wires.map(drawWire),
    others.map(drawBox),
  ));
  pane.scrollTo((pane.scrollWidth - pane.clientWidth) / 2, 0);
}

export function highlight(step) {
  for (const group of byId("drawing").querySelectorAll(".kernel")) {
    const chosen = group.classList.toggle("chosen", group.dataset.step === `${step}`);
    if (chosen) group.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}
