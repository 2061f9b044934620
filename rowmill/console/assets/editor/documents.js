// JSON that keeps everything that was written.
//
// JavaScript's own values would not: an object puts names such as "2" first and cannot hold a name twice, and a number
// is rounded. The order of allowed values is part of a paid request, and a name is often repeated while it is typed.

export class Mapping {
  // Each entry is [name, value].
  constructor(entries = []) {
    this.entries = entries;
  }

  get names() {
    return this.entries.map(([name]) => name);
  }

  get(name) {
    return this.entries[this.names.indexOf(name)]?.[1];
  }

  set(name, value) {
    const position = this.names.indexOf(name);
    if (position < 0) this.entries.push([name, value]);
    else this.entries[position][1] = value;
  }

  delete(name) {
    this.entries = this.entries.filter(([other]) => other !== name);
  }
}

// A number, in the digits that it was written with.
export class Numeral {
  constructor(digits) {
    this.digits = digits;
  }

  toString() {
    return this.digits;
  }
}

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
const TOKENS = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"|[\w.+-]+|\S/g;

export const isNumber = (text) => NUMBER.test(text);
export const isScalar = (value) => !(value instanceof Mapping || Array.isArray(value));

// The [name or position, value] pairs of a mapping or a list.
export function childrenOf(value) {
  if (value instanceof Mapping) return value.entries;
  return Array.isArray(value) ? [...value.entries()] : [];
}

// Throws a SyntaxError that has the `offset` of the mistake. `visit` is given the path and the offset of each value.
export function parse(text, visit = () => {}) {
  const tokens = [...text.matchAll(TOKENS)];
  let position = 0;

  const next = () => tokens[position]?.[0];
  const offset = () => tokens[position]?.index ?? text.length;

  function fail(expected) {
    const found = next() === undefined ? "the end" : next().slice(0, 40);
    const error = new SyntaxError(`not valid JSON: expected ${expected}, and found ${found}`);
    throw Object.assign(error, { offset: offset() });
  }

  function skip(token, expected = token) {
    if (next() !== token) fail(expected);
    position += 1;
  }

  function scalar(expected) {
    let result;
    try {
      result = isNumber(next()) ? new Numeral(next()) : JSON.parse(next());
    } catch {
      fail(expected);
    }
    position += 1;
    return result;
  }

  function sequence(opening, closing, readItem) {
    const items = [];
    skip(opening);
    while (next() !== closing) {
      if (items.length) skip(",", `a comma or ${closing}`);
      items.push(readItem(items.length));
    }
    skip(closing);
    return items;
  }

  function entry(path) {
    if (!next()?.startsWith('"')) fail("a name in double quotes");
    const name = scalar("a name in double quotes");
    skip(":", "a colon");
    return [name, value([...path, name])];
  }

  function value(path) {
    visit(path, offset());
    if (next() === "{") return new Mapping(sequence("{", "}", () => entry(path)));
    if (next() === "[") return sequence("[", "]", (index) => value([...path, index]));
    return scalar("a value");
  }

  const result = value([]);
  if (next() !== undefined) fail("nothing more");
  return result;
}

export function stringify(value, indent = "") {
  if (value instanceof Numeral) return value.digits;
  if (isScalar(value)) return JSON.stringify(value);
  if (Array.isArray(value) && value.every(isScalar)) return `[${value.map((item) => stringify(item)).join(", ")}]`;

  const inner = `${indent}  `;
  const lines = childrenOf(value).map(([name, child]) => {
    const label = Array.isArray(value) ? "" : `${JSON.stringify(name)}: `;
    return inner + label + stringify(child, inner);
  });
  const [opening, closing] = Array.isArray(value) ? "[]" : "{}";
  return lines.length ? `${opening}\n${lines.join(",\n")}\n${indent}${closing}` : opening + closing;
}

export const isSame = (one, other) => stringify(one) === stringify(other);
export const copyOf = (value) => parse(stringify(value));
export const fromPlain = (value) => parse(JSON.stringify(value));
export const lineAt = (text, offset) => text.slice(0, offset).split("\n").length;

// A problem for each name that a mapping has twice. The server would keep only the last.
export function repeatedNames(value, path = []) {
  const seen = new Set();
  return childrenOf(value).flatMap(([name, child]) => {
    const at = [...path, name];
    if (seen.has(name)) return [{ at, message: `the name "${name}" is used twice; rename or remove one` }];
    seen.add(name);
    return repeatedNames(child, at);
  });
}
