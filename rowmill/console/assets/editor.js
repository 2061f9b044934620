// The Properties tab: one declaration, as a form or as JSON. Only the server validates it.

import { call, element, toast } from "./api.js";
import { controls, read, write } from "./fields.js";
import { refresh } from "./live.js";

const editor = document.getElementById("editor");
const sheet = editor.querySelector("fieldset");
const bar = editor.querySelector(".savebar");
const problem = bar.querySelector(".problem");
const asJson = document.getElementById("as-json");
const layout = JSON.parse(editor.dataset.layout);
const defaults = Object.fromEntries(layout.flatMap((section) => section.fields.map((field) => [field.path, field.default])));
const lists = new Map();
const unfolded = new Set();
const known = { tables: [], models: [] };

let { generation, ...saved } = JSON.parse(editor.dataset.declaration);
let draft = structuredClone(saved);

// A path that starts with a dot names a field of the same item.
function applies(when = {}, item = draft) {
  return Object.entries(when).every(([condition, wanted]) => {
    const [path, equal] = condition.split("=");
    const value = path.startsWith(".") ? read(item, path.slice(1)) : read(draft, path);
    if (Array.isArray(wanted)) return wanted.includes(value ?? defaults[path]);
    return wanted === (equal ? value === equal : value !== undefined);
  });
}

function dropHidden(fields, holder, isShown) {
  const kept = fields.filter((field) => isShown && applies(field.when, holder));
  let dropped = false;
  for (const field of fields) {
    const value = read(holder, field.path);
    if (kept.includes(field)) {
      for (const item of field.fields?.length ? Object.values(value ?? {}) : []) dropped = dropHidden(field.fields, item, true) || dropped;
    } else if (value !== undefined && !kept.some((other) => other.path === field.path)) {
      write(holder, field.path, undefined);
      dropped = true;
    }
  }
  return dropped;
}

const columnsOf = (name) => Object.keys(known.tables.find((table) => table.name === name)?.columns ?? {});

function markPlaceholders() {
  const label = sheet.querySelector('[data-at="transform.prompt"], [data-at="transform.request_template"].wide');
  const covered = [...columnsOf(draft.source), ...Object.keys(draft.transform?.inputs ?? {})];
  if (!label || !columnsOf(draft.source).length) return;
  const named = [...label.querySelector("textarea").value.matchAll(/\{\{\s*(\w+)\s*\}\}/g)].map((found) => found[1]);
  const loose = named.filter((name) => !covered.includes(name) && !(draft.trigger?.kind === "group" && name.startsWith("members")));
  const note = label.querySelector(".problem") ?? label.appendChild(element("small", { className: "problem" }));
  note.textContent = loose.length ? `No column or input covers ${[...new Set(loose)].join(", ")}.` : "";
}

function offer() {
  const taken = [draft.transform?.outputs ?? []].flat().map((output) => output.column);
  const free = columnsOf(draft.target).filter((name) => !name.startsWith("_") && !taken.includes(name));
  const found = { tables: known.tables.map((table) => table.name), columns: columnsOf(draft.source), free_columns: free, models: known.models };
  markPlaceholders();
  for (const [source, list] of lists) {
    const options = typeof source === "string" ? found[source].map((value) => [value, ""]) : Object.entries(source);
    list.replaceChildren(...options.map(([value, label]) => element("option", { value }, label)));
  }
}

const form = {
  applies,
  // The names that the pipeline's SQL can use: the tables that exist, their aliases, and what the pipeline itself defines.
  tables() {
    const like = (name, other) => ({ name, columns: known.tables.find((table) => table.name === other)?.columns ?? {} });
    const scripts = [draft.sql, ...Object.values(draft.files ?? {})].join("\n");
    const defined = [...scripts.matchAll(/refresh\s+(?:table|source\s+view)\s+([\w.]+)/gi)].map((found) => found[1]);
    const own = [...defined, ...(draft.stages ?? []).map((stage) => stage.name ?? "")].map((name) => like(name, name));
    return [...Object.entries(draft.sources ?? {}).map(([alias, source]) => like(alias, source.table)), ...own, ...known.tables];
  },
  changed() {
    const isSaved = JSON.stringify(draft) === JSON.stringify(saved) && editor.checkValidity();
    bar.hidden = isSaved;
    markPlaceholders();
    document.body.toggleAttribute("data-unsaved", !isSaved);
    editor.dispatchEvent(new CustomEvent("edited", { detail: draft }));
  },
  reshape(change, loses = false) {
    const before = structuredClone(draft);
    change();
    const drops = layout.map((section) => dropHidden(section.fields, draft, applies(section.when)));
    if ((loses || drops.includes(true)) && !confirm("This discards what you wrote for the other choice. Go on?")) draft = before;
    form.draw();
  },
  suggestions(source) {
    if (!lists.has(source)) lists.set(source, editor.appendChild(element("datalist", { id: `suggestions-${lists.size}` })));
    return lists.get(source).id;
  },
  draw() {
    const focused = [...sheet.elements].indexOf(document.activeElement);
    sheet.replaceChildren(...(asJson.checked ? [jsonEditor()] : layout.filter((each) => applies(each.when)).map(section)));
    sheet.elements[focused]?.focus();
    offer();
    form.changed();
  },
};

function section({ title, fields, is_folded: isFolded }) {
  const open = !isFolded || unfolded.has(title) || fields.some((field) => read(draft, field.path) !== undefined);
  const summary = element("summary", { onclick: () => unfolded.add(title) }, title);
  return element("details", { className: "card", open }, summary, element("div", { className: "fields" }, ...controls(fields, draft, form)));
}

function jsonEditor() {
  const area = element("textarea", { className: "whole", ariaLabel: "The declaration as JSON", spellcheck: false, value: JSON.stringify(draft, null, 2) });
  area.addEventListener("input", () => {
    try {
      draft = { ...JSON.parse(area.value) };
      area.setCustomValidity("");
    } catch (error) {
      area.setCustomValidity(error.message);
    }
    form.changed();
  });
  return area;
}

function complain(message, problems = []) {
  Object.assign(problem, { hidden: !message, textContent: message });
  sheet.querySelectorAll(".wrong").forEach((part) => part.classList.remove("wrong"));
  for (const { at } of problems) {
    const paths = at.map((_, n) => at.slice(0, at.length - n).join("."));
    paths.map((path) => sheet.querySelector(`[data-at="${CSS.escape(path)}"]`)).find(Boolean)?.classList.add("wrong");
  }
}

function isReadable() {
  const unreadable = sheet.querySelector(":is(input, textarea):invalid");
  complain(unreadable?.validationMessage ?? "");
  return !unreadable;
}

asJson.addEventListener("change", () => (isReadable() ? form.draw() : (asJson.checked = !asJson.checked)));
editor.addEventListener("change", offer);
document.getElementById("discard").addEventListener("click", () => {
  draft = structuredClone(saved);
  complain("");
  form.draw();
});
editor.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!isReadable()) return;
  const sent = structuredClone(draft);
  try {
    ({ generation } = await call("PUT", editor.dataset.api, sent, { "if-match": `"${generation}"` }));
    saved = sent;
    form.changed();
    toast(`Saved as generation ${generation}.`);
    await refresh();
  } catch (error) {
    complain(error.message, error.problems);
  }
});
addEventListener("beforeunload", (event) => bar.hidden || event.preventDefault());

form.draw();
if (!sheet.disabled) {
  const [tables, fleet] = await Promise.all([call("GET", "/api/v1/tables"), call("GET", "/api/v1/fleet")]);
  known.tables = tables;
  known.models = fleet.providers.flatMap(({ name, priced_models: models }) => (models.length ? models : [""]).map((model) => `${name}/${model}`));
  offer();
  if (draft.kind === "sql") known.tables.push(...(await call("GET", "/api/v1/connections")).flatMap((each) => each.tables));
  offer();
}
