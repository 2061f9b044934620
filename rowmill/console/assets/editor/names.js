// The names that a form suggests and completes: what the database has, and what the draft itself defines.

import { call } from "../api.js";
import { childrenOf } from "./documents.js";

const GROUP_PLACEHOLDERS = ["members", "members_included", "members_omitted", "members_truncated", "members_notice"];

const noted = (names, note = "") => Object.fromEntries(names.map((name) => [name, note]));

export class Names {
  #tables = [];
  #models = [];
  #pipelines = [];
  #columns = {};
  #parts = new Map();
  // The column that a group trigger starts with.
  groupKey;

  constructor(root) {
    this.root = root;
  }

  // Suggestions are a help and no more, so what cannot be fetched is left out.
  async fetch() {
    const get = (path) => call("GET", `/api/v1${path}`).catch(() => undefined);
    const [tables = [], fleet, pipelines = []] = await Promise.all([get("/tables"), get("/fleet"), get("/pipelines")]);
    this.#tables = tables;
    this.#pipelines = pipelines;
    this.#models = (fleet?.providers ?? []).flatMap(({ name, priced_models: models }) =>
      (models.length ? models : [""]).map((model) => `${name}/${model}`),
    );
  }

  async fetchRemoteTables() {
    const connections = await call("GET", "/api/v1/connections").catch(() => []);
    this.#tables.push(...connections.flatMap((connection) => connection.tables));
  }

  // Half-typed SQL has no columns, so a table keeps those that it had when it was last valid.
  learn(outline) {
    if (outline.declaration || Object.keys(outline.columns).length) this.#columns = outline.columns;
    this.groupKey = outline.group_key;
    if (!outline.parts.length) return;
    const columnsOf = ({ name, columns }) => (Object.keys(columns).length ? columns : (this.#parts.get(name) ?? {}));
    this.#parts = new Map(outline.parts.map((part) => [part.name, columnsOf(part)]));
  }

  #keysOf(path) {
    return childrenOf(this.root.at(path).get()).map(([name]) => name);
  }

  #membersOf(path, member) {
    const values = this.root.at(path).items().map((item) => item.at(member).get());
    return values.filter((value) => typeof value === "string");
  }

  #columnsOf(name) {
    return this.#tables.find((table) => table.name === name)?.columns ?? {};
  }

  // The columns of the source, and those of its enrichments and lookups as table.column, with their types.
  columns() {
    return this.#columns;
  }

  // What SQL can read: the database's tables, and the pipeline's own tables, stages and sources.
  tables() {
    const sources = this.root.at("sources").items();
    const aliases = sources.map((source) => [source.path().at(-1), this.#columnsOf(source.at("table").get())]);
    const parts = this.root.at("kind").get() === "sql" ? this.#parts : [];
    const own = [...aliases, ...parts].map(([name, columns]) => ({ name, columns }));
    return [...this.#tables, ...own];
  }

  placeholders() {
    if (this.root.at("trigger.kind").get() === "group") return noted(GROUP_PLACEHOLDERS, "of the group");
    return {
      ...this.#columns,
      ...noted(this.#keysOf("transform.inputs"), "input"),
      ...noted(this.#keysOf("vars").map((name) => `vars.${name}`)),
      ...noted(this.#keysOf("parameters").map((name) => `run.${name}`)),
    };
  }

  #freeColumns() {
    const taken = this.#membersOf("transform.outputs", "column");
    const columns = Object.keys(this.#columnsOf(this.root.at("target").get()));
    return columns.filter((name) => !name.startsWith("_") && !taken.includes(name));
  }

  // The values to suggest, each with a note. `source` is a field's `suggests`.
  suggestions(source) {
    if (typeof source !== "string") return source;
    const sources = {
      tables: () => noted(this.#tables.map((table) => table.name)),
      columns: () => this.#columns,
      free_columns: () => noted(this.#freeColumns()),
      models: () => noted(this.#models),
      pipelines: () => Object.fromEntries(this.#pipelines.map(({ name, kind }) => [name, kind])),
      steps: () => noted(this.#membersOf("steps", "name")),
      parts: () => noted([...this.#parts.keys()]),
      zones: () => noted(["UTC", ...Intl.supportedValuesOf("timeZone")]),
    };
    return sources[source]();
  }
}
