// Builds elements. Strings only ever become text nodes, so nothing in a graph can become markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
export const byId = (id) => document.getElementById(id);

/** Splits text into spans whose classes are the names of the pattern's groups. */
export function coloured(text, pattern) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(pattern)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

export const duration = (ms) => (ms < 0.9995 ? `${+(ms * 1e3).toPrecision(3)} µs` : `${+ms.toPrecision(3)} ms`);
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const typeName = ({ dtype, shape }) => `${dtype} [${shape?.map((size) => size ?? "?").join(", ") ?? "…"}]`;
