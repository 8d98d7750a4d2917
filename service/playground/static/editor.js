// The editor, and the list of problems under it.

import { byId, coloured, html } from "./dom.js";

const JSON_TOKENS = /(?<word>"(?:[^"\\]|\\.)*"(?=\s*:))|(?<text>"(?:[^"\\]|\\.)*")|(?<number>[-+.\w]+)/g;
const LONGEST_COLOURED = 100_000;

const area = byId("editor").querySelector("textarea");
const copy = byId("editor").querySelector("pre");

function paint() {
  const colour = (line) => (area.value.length > LONGEST_COLOURED ? line : coloured(line, JSON_TOKENS));
  const lines = area.value.split("\n").map((line) => html("div", { class: "line" }, colour(line)));
  copy.replaceChildren();
  for (const line of lines) copy.append(line);
  area.scrollTo(0, 0);
}

area.addEventListener("input", paint);

export const text = () => area.value;

export function setText(value) {
  area.value = value;
  paint();
  byId("editor").scrollTo(0, 0);
}

export function showProblems(problems) {
  for (const line of copy.querySelectorAll(".wrong")) line.classList.remove("wrong");
  byId("problems").replaceChildren(...problems.map(({ message, offset }) => html("li", {}, link(offset), message)));
  copy.querySelector(".wrong")?.scrollIntoView({ block: "nearest", inline: "start" });
}

/** Marks the line at an offset, and returns a button that goes there. */
function link(offset) {
  if (offset === undefined) return [];
  const number = area.value.slice(0, offset).split("\n").length;
  copy.children[number - 1].classList.add("wrong");
  const button = html("button", { type: "button" }, `Line ${number}`);
  button.onclick = () => {
    area.focus({ preventScroll: true });
    area.setSelectionRange(offset, offset);
    copy.children[number - 1]?.scrollIntoView({ block: "center" });
  };
  return button;
}
