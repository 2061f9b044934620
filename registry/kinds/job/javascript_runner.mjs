// Calls the function `main` of a job's `javascript` step over files of rows. javascript_handler.py starts it in the
// folder that holds those files and code.mjs.

import { createReadStream, openSync, writeFileSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const BLOCK_CHARACTERS = 1 << 16;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
// PostgreSQL stores no NUL, so no text in a row can start with it.
const NUMBER_MARK = "\0";

/** A mistake in how the code is written. Its message is shown without a stack. */
class Refusal extends Error {}

/** A decimal with more digits than a Number holds. It calculates as a Number, and is written with all its digits. */
class LongDecimal extends Number {
  #digits;

  constructor(digits) {
    super(digits);
    this.#digits = digits;
  }

  get digits() {
    return this.#digits;
  }
}

function exactNumber(digits) {
  const number = Number(digits);
  if (/^-?\d+$/.test(digits)) return Number.isSafeInteger(number) ? number : BigInt(digits);
  return String(number) === digits.replace(/\.?0+$/, "") ? number : new LongDecimal(digits);
}

/** Like JSON.parse, which would round long numbers. */
function parsed(line) {
  if (!/[\d.]{16}/.test(line)) return JSON.parse(line);
  const marked = line.replace(STRING_OR_NUMBER, (token) =>
    token.startsWith('"') || token.length < 16 ? token : JSON.stringify(NUMBER_MARK + token),
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(NUMBER_MARK) ? exactNumber(value.slice(1)) : value,
  );
}

/** Like JSON.stringify, which refuses a BigInt, and would turn NaN into null and a Map into {}. */
function encoded(value, field) {
  if (value instanceof LongDecimal) return value.digits;
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number" && !Number.isFinite(value)) throw new Refusal(`its field ${field} is ${value}`);
  if (typeof value !== "object" || value === null) return JSON.stringify(value) ?? "null";
  if (value instanceof Promise) throw new Refusal(`its field ${field} is a Promise; await it`);
  if (value instanceof Date) return JSON.stringify(value.toISOString());
  if (typeof value.toJSON === "function") return encoded(value.toJSON(), field);
  if (Symbol.iterator in value && !(value instanceof Map)) {
    return `[${Array.from(value, (item) => encoded(item, field))}]`;
  }
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  return `{${entries.map(([name, item]) => `${JSON.stringify(String(name))}:${encoded(item, field ?? name)}`)}}`;
}

function requireObject(value, what) {
  if (typeof value !== "object" || value === null || Symbol.iterator in value) {
    const found = Array.isArray(value) ? "an array" : value === null ? "null" : typeof value;
    throw new Refusal(`${what} should be an object with a field for each column, not ${found}`);
  }
  return value;
}

async function* rowsOf(input) {
  for await (const line of createInterface({ input: createReadStream(`${input}.input`) })) yield parsed(line);
}

async function* withResults(main, input) {
  for await (const row of rowsOf(input)) yield { ...row, ...requireObject(await main(row), "the result of main") };
}

async function resultOf(main, inputs) {
  const arrays = {};
  for (const input of inputs) {
    arrays[input] = [];
    for await (const row of rowsOf(input)) arrays[input].push(row);
  }
  const rows = (await main(arrays)) ?? [];
  if (typeof rows !== "object" || !(Symbol.iterator in rows || Symbol.asyncIterator in rows)) {
    throw new Refusal("main should return an array of rows, or yield rows");
  }
  return rows;
}

async function run({ output, inputs, isPerRow }) {
  const code = pathToFileURL(resolve("code.mjs"));
  globalThis.require = createRequire(code);
  const { rowmillMain: main } = await import(code);
  if (!main) throw new Refusal("the code should define a function main");
  const file = openSync(output, "w");
  let block = "";
  for await (const row of isPerRow ? withResults(main, inputs[0]) : await resultOf(main, inputs)) {
    block += `${encoded(requireObject(row, "each row"))}\n`;
    if (block.length >= BLOCK_CHARACTERS) {
      writeFileSync(file, block);
      block = "";
    }
  }
  writeFileSync(file, block);
}

let hasEnded = false;

/** The last line that is printed becomes the step's message. */
function end(...lines) {
  hasEnded = true;
  for (const line of lines) writeSync(2, `${line}\n`);
  process.exit(lines.length ? 1 : 0);
}

function fail(error) {
  if (error instanceof Refusal) end(error.message);
  if (error?.code === "EFBIG") end("its rows pass the run's limit of bytes");
  end(error?.stack ?? "", String(error).split("\n")[0]);
}

// Node.js queues what a full pipe does not take, and exiting would drop it.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
process.on("uncaughtException", fail);
// Otherwise the rows that were written so far would pass for the whole result.
process.on("exit", () => hasEnded || end("the process ended before main had given all of its rows"));
run(JSON.parse(process.argv[2])).then(() => end(), fail);
