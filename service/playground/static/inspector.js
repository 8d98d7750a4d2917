// The pane of times, outputs and steps.

import { byId, coloured, duration, html, plural, typeName } from "./dom.js";
import { highlight, operatorsOf } from "./drawing.js";

const C_WORDS = "(?:__)?(?:kernel|global|local)|const|restrict|void|for|if|else|return|(?:float|half|double|u?(?:char|short|int|long))\\d*";
const C_TOKENS = new RegExp(`(?<comment>//.*|/\\*[^]*?\\*/)|\\b(?<word>${C_WORDS})\\b|(?<number>\\b\\d[\\w.]*)`, "g");

const bytes = (count) => (count < 1e6 ? `${+(count / 1e3).toPrecision(3)} kB` : `${+(count / 1e6).toPrecision(3)} MB`);
const faint = (text) => html("span", { class: "faint" }, text);

export function showSteps(plan, open) {
  for (const id of ["timing", "outputs", "device"]) byId(id).replaceChildren();
  byId("traffic").textContent = `${bytes(plan.bytes_moved)} moved · ${bytes(plan.scratch_bytes)} of scratch`;
  byId("steps").replaceChildren(...plan.steps.map((step, position) => drawStep(step, position, plan)));
  choose(open, false);
}

function drawStep(step, position, plan) {
  const title = operatorsOf(step, plan.outline).join(" · ");
  const ops = html("span", { class: "ops" }, step.kind === "kernel" ? title : `${step.kind}: ${title}`);
  const summary = html("summary", {}, html("b", {}, `${position + 1}`), ops, html("span", { class: "time" }));
  const details = html("details", { name: "step" }, summary);
  details.ontoggle = () => {
    if (!details.open) return;
    highlight(position);
    if (details.children.length > 1) return;
    if (step.reason) details.append(html("p", { class: "reason" }, faint("Fusion stops here: "), step.reason));
    if (step.source) appendSource(details, step.source);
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

export function showProfile(profile) {
  byId("steps").querySelectorAll(".time").forEach((cell, position) => {
    cell.textContent = profile[position] ? duration(profile[position].ms) : "";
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
  byId("timing").append(...row("Unfused", unfused), html("p", {}, ratio, faint(" as fast as with each operator on its own")));
}
