// The pane of times, outputs and steps.

import { byId, coloured, duration, html, plural, typeName } from "./dom.js";
import { highlight, operatorsOf } from "./drawing.js";

const C_TYPES = "void|(?:float|half|double|u?(?:char|short|int|long))\\d*";
const C_WORDS = `(?:__)?(?:kernel|global|local)|const|restrict|for|if|else|return|${C_TYPES}`;
const C_TOKENS = new RegExp(`(?<comment>//.*|/\\*[^]*?\\*/)|\\b(?<word>${C_WORDS})\\b|(?<number>\\b\\d[\\w.]*)`, "g");

const bytes = (count) => (count < 1e6 ? `${+(count / 1e3).toPrecision(3)} kB` : `${+(count / 1e6).toPrecision(3)} MB`);
const faint = (text) => html("span", { class: "faint" }, text);

export function showSteps(plan, open) {
  for (const id of ["timing", "outputs", "device"]) byId(id).replaceChildren();
  byId("traffic").textContent = `${bytes(plan.bytes_moved)} moved · ${bytes(plan.scratch_bytes)} of scratch`;
  byId("steps").replaceChildren(...plan.steps.map((step, position) => drawStep(step, position, plan)));
  choose(open, false);
}

/** A step, and those in the plans that it holds. */
function within(step) {
  const plans = [step.body, step.then, step.else].filter(Boolean);
  return [step, ...plans.flatMap((plan) => plan.steps).flatMap(within)];
}

function drawStep(step, position, plan) {
  const title = operatorsOf(step, plan.outline).join(" · ");
  const titles = { copy: `Copy to the ${step.to}`, host: `${title}, on the host` };
  const ops = html("span", { class: "ops" }, titles[step.kind] ?? title);
  const summary = html("summary", {}, html("b", {}, `${position + 1}`), ops, html("span", { class: "time" }));
  const details = html("details", { name: "step" }, summary);
  details.ontoggle = () => {
    if (!details.open) return;
    highlight(position);
    if (details.children.length > 1) return;
    if (step.reason) details.append(html("p", { class: "reason" }, faint("Fusion stops here: "), step.reason));
    for (const { source } of within(step)) if (source) appendSource(details, source);
  };
  return details;
}

/** Scrolled past the pragmas and helpers, to the comment above the kernel. */
function appendSource(parent, source) {
  const start = Math.max(0, source.search(/^(\/\/.*\n)*(__)?kernel /m));
  const kernel = html("div", {}, coloured(source.slice(start), C_TOKENS));
  const view = html("pre", { class: "source", tabindex: 0 }, coloured(source.slice(0, start), C_TOKENS), kernel);
  parent.append(view);
  view.scrollTop = kernel.offsetTop - view.offsetTop - 10;
}

export function choose(position, reveal = true) {
  const details = byId("steps").children[position];
  if (details) details.open = true;
  if (reveal) details?.scrollIntoView({ block: "nearest" });
}

/** With control flow, a step may launch any number of kernels, so times are matched by their nodes. */
export function showProfile({ steps }, profile) {
  const inOrder = steps.length === profile.length && steps.every((step) => step.source);
  const covers = (step, { nodes }) => within(step).some((inner) => nodes.some((node) => inner.nodes.includes(node)));
  byId("steps").querySelectorAll(".time").forEach((cell, position) => {
    const times = inOrder ? [profile[position]] : profile.filter((timed) => covers(steps[position], timed));
    cell.textContent = times.length ? duration(times.reduce((sum, { ms }) => sum + ms, 0)) : "";
  });
}

export function showOutputs({ outputs, stats }) {
  byId("device").textContent = stats.device;
  byId("outputs").replaceChildren(...outputs.map((output) => {
    const shown = output.values.map((value) => (output.dtype.includes("float") ? +value.toPrecision(4) : value));
    const values = html("code", {}, shown.join(", "), output.more ? ", …" : "");
    return html("div", { class: "output" }, html("b", {}, output.name), " ", faint(typeName(output)), values);
  }));
}

/** `unfused` may be missing, while it is being measured. */
export function showTiming(fused, unfused) {
  const longest = Math.max(fused.run_ms, unfused?.run_ms ?? 0);
  const row = (name, { run_ms, kernels }) => {
    const bar = html("div", { class: `bar ${name.toLowerCase()}` });
    bar.style.width = `${Math.max(1, (100 * run_ms) / longest)}%`;
    return [html("span", {}, name), bar, html("b", {}, duration(run_ms)), faint(plural(kernels, "kernel"))];
  };
  byId("timing").replaceChildren(...row("Fused", fused));
  if (!unfused) return;
  const ratio = html("b", {}, `${(unfused.run_ms / fused.run_ms).toFixed(1)}×`);
  const verdict = html("p", {}, ratio, faint(" as fast as with each operator on its own"));
  byId("timing").append(...row("Unfused", unfused), verdict);
}
