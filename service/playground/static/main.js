import { store, Trial } from "./api.js";
import { byId, html } from "./dom.js";
import { draw } from "./drawing.js";
import * as editor from "./editor.js";
import { EXAMPLES } from "./examples.js";
import * as inspector from "./inspector.js";
import { Source } from "./source.js";

const OPEN_SIZE = 16;
let current = new AbortController();

const say = (text) => (byId("status").textContent = text);

/** Runs a task in place of the one before, and shows what goes wrong with it. */
async function attempt(task) {
  current.abort();
  const { signal } = (current = new AbortController());
  editor.showProblems([]);
  document.body.classList.add("stale");
  document.body.ariaBusy = true;
  try {
    await task(signal);
  } catch (error) {
    if (signal.aborted) return;
    editor.showProblems(error.problems ?? [{ message: error.message }]);
    if (error.status === 401 || error.status === 403) askForKey();
  }
  say("");
  document.body.ariaBusy = false;
}

function askForKey() {
  byId("key").hidden = false;
  byId("key").focus();
}

async function run(signal) {
  const source = new Source(editor.text());
  try {
    await explore(new Trial(source, signal));
  } catch (error) {
    for (const problem of error.problems ?? []) problem.offset = locate(source, problem.pointer);
    throw error;
  }
}

/** The plan's shapes may have come from the editor's inputs. */
function locate(source, pointer) {
  const typed = pointer?.replace(/^\/shapes(\/[^/]*).*/, "/inputs$1");
  return source.offset(source.raw(typed) ? typed : pointer);
}

async function explore(trial) {
  say("Compiling…");
  const plan = await trial.plan();
  document.body.classList.remove("stale");
  inspector.showSteps(plan, draw(plan));

  say("Running…");
  const fused = await trial.time({});
  inspector.showOutputs(fused);
  inspector.showTiming(fused.stats);
  inspector.showProfile(plan, (await trial.run({ profile: true })).stats.profile);

  say("Timing it unfused…");
  inspector.showTiming(fused.stats, (await trial.time({ fuse: false })).stats);
}

async function open(file, signal) {
  byId("examples").selectedIndex = 0;
  byId("examples").options[0].textContent = file.name;
  if (file.name.toLowerCase().endsWith(".json")) {
    const text = await file.text();
    editor.setText(text);
    if (new Source(text).value?.nodes) editor.setText(`{"graph": ${text.trim()}}\n`);
  } else {
    say(`Uploading ${file.name}…`);
    editor.setText(requestFor(await store(file, signal)));
  }
  await run(signal);
}

function requestFor({ name, inputs }) {
  const shapes = Object.entries(inputs).map(([input, { shape }]) => {
    const sizes = (shape ?? []).map((size, axis) => (typeof size === "number" ? size : axis ? OPEN_SIZE : 1));
    return `    ${JSON.stringify(input)}: [${sizes.join(", ")}]`;
  });
  return `{\n  "graph_id": "${name}",\n  "shapes": {\n${shapes.join(",\n")}\n  }\n}\n`;
}

function showExample() {
  editor.setText(EXAMPLES[byId("examples").value]);
  attempt(run);
}

function openFirst([file]) {
  if (file) attempt((signal) => open(file, signal));
  byId("file").value = "";
}

byId("examples").append(...Object.keys(EXAMPLES).map((name) => html("option", {}, name)));
byId("examples").selectedIndex = 1;
byId("examples").onchange = showExample;
byId("run").onclick = byId("key").onchange = () => attempt(run);
byId("open").onclick = () => byId("file").click();
byId("file").onchange = () => openFirst(byId("file").files);
byId("drawing").onclick = ({ target }) => inspector.choose(target.closest("[data-step]")?.dataset.step);

document.onkeydown = (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  attempt(run);
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") openFirst(event.dataTransfer.files);
};

showExample();
