// The editor's JSON, read so that every value knows where it is. Values go to the server as they were typed, which
// keeps 64-bit integers exact and lets the server find duplicate keys.

const TOKEN = /\s*("(?:[^"\\\n]|\\.)*"|[-+.\w]+|\S|$)/y;
const NOT_FINITE = /^(NaN|-?Infinity)$/;

export class Refusal extends Error {
  /** Each problem has a `message`, and may have a JSON `pointer` or an `offset` into the text. */
  constructor(problems, status) {
    super(problems[0].message);
    Object.assign(this, { problems, status });
  }
}

export const pointerTo = (parent, key) => `${parent}/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`;

export class Source {
  #spans = new Map();
  #token = "";
  #start = 0;
  #end = 0;

  constructor(text) {
    this.text = text;
    this.#advance();
    this.value = this.#value("");
    if (this.#token) this.#fail("nothing more");
  }

  raw(pointer) {
    return this.#spans.has(pointer) ? this.text.slice(...this.#spans.get(pointer)) : undefined;
  }

  /** Where a value starts, or else its nearest ancestor. */
  offset(pointer) {
    while (pointer && !this.#spans.has(pointer)) pointer = pointer.slice(0, Math.max(0, pointer.lastIndexOf("/")));
    return pointer ? this.#spans.get(pointer)[0] : undefined;
  }

  #advance() {
    TOKEN.lastIndex = this.#end = this.#start + this.#token.length;
    this.#token = TOKEN.exec(this.text)[1];
    this.#start = TOKEN.lastIndex - this.#token.length;
  }

  #take(token) {
    const found = this.#token === token;
    if (found) this.#advance();
    return found;
  }

  #fail(expected) {
    const message = `Expected ${expected}, but found ${this.#token.slice(0, 30) || "the end"}`;
    throw new Refusal([{ message, offset: this.#start }]);
  }

  #value(pointer) {
    const start = this.#start;
    let value;
    if (this.#take("[")) value = this.#items("]", (position) => this.#value(pointerTo(pointer, position)));
    else if (this.#take("{")) value = Object.fromEntries(this.#items("}", () => this.#entry(pointer)));
    else value = this.#scalar();
    this.#spans.set(pointer, [start, this.#end]);
    return value;
  }

  #items(closing, read) {
    const items = [];
    while (!this.#take(closing)) {
      if (items.length && !this.#take(",")) this.#fail(`a comma or ${closing}`);
      items.push(read(items.length));
    }
    return items;
  }

  #entry(pointer) {
    if (!this.#token.startsWith('"')) this.#fail("a key in double quotes");
    const key = this.#scalar();
    if (!this.#take(":")) this.#fail("a colon");
    return [key, this.#value(pointerTo(pointer, key))];
  }

  #scalar() {
    let value;
    try {
      value = NOT_FINITE.test(this.#token) ? Number(this.#token) : JSON.parse(this.#token);
    } catch {
      this.#fail("a value");
    }
    this.#advance();
    return value;
  }
}

/** The JSON of an object whose values are JSON already. */
export function joined(fields) {
  const given = Object.entries(fields).filter(([, json]) => json !== undefined);
  return `{${given.map(([key, json]) => `${JSON.stringify(key)}:${json}`)}}`;
}
