// The controls of a declaration's form. Each edits one field of a plain object in place.

import { element } from "./api.js";
import { sqlEditor } from "./sql.js";

export const read = (holder, path) => path.split(".").reduce((value, name) => value?.[name], holder);

export function write(holder, path, value) {
  const [name, ...rest] = path.split(".");
  if (rest.length) {
    const inner = typeof holder[name] === "object" ? holder[name] : {};
    write(inner, rest.join("."), value);
    if (!Object.keys(inner).length && typeof holder[name] === "string") return;
    value = Object.keys(inner).length ? inner : undefined;
  }
  if (value === undefined) delete holder[name];
  else holder[name] = value;
}

const shown = {
  words: (value) => value.join(", "),
  values: (value) => (Array.isArray(value) ? shown.words(value) : JSON.stringify(value)),
  lines: (value) => value.join("\n"),
  json: (value) => (Object.keys(value).length ? JSON.stringify(value, null, 2) : ""),
};
const parsed = {
  words: (text) => text.split(",").map((word) => word.trim()).filter(Boolean),
  values: (text) => (text.trim().startsWith("{") ? JSON.parse(text) : parsed.words(text)),
  lines: (text) => text.split("\n").filter((line) => line.trim()),
  json: JSON.parse,
  number: (text) => (Number.isFinite(Number(text)) ? Number(text) : text),
};

function typed(field, holder, form) {
  const value = read(holder, field.path);
  const isLong = ["code", "sql", "json", "lines"].includes(field.widget);
  const control = element(isLong ? "textarea" : "input", {
    value: value === undefined || value === null ? "" : (shown[field.widget] ?? String)(value),
    placeholder: typeof field.default === "object" ? "" : (field.default ?? ""),
    spellcheck: false,
    autocomplete: "off",
  });
  if (field.suggests) control.setAttribute("list", form.suggestions(field.suggests));
  control.addEventListener("input", () => {
    // The presence of such a field decides which other fields are shown, so an empty value must stay.
    const blank = field.when?.[field.path] ? (field.widget === "json" ? {} : "") : undefined;
    try {
      write(holder, field.path, control.value.trim() ? (parsed[field.widget] ?? String)(control.value) : blank);
      control.setCustomValidity("");
    } catch (error) {
      control.setCustomValidity(`${field.label}: ${error.message}`);
    }
    form.changed();
  });
  return control;
}

function chosen(options, value, choose) {
  const control = element("select", {}, ...options.map((option) => element("option", { value: option }, option || "—")));
  control.value = value;
  control.addEventListener("change", () => choose(control));
  return control;
}

function items(field, holder, form, at) {
  const isMap = field.widget === "map";
  const entries = Object.entries(read(holder, field.path) ?? {});
  const holdsTexts = field.fields[0].path === "1";
  const store = () => {
    const blank = field.path === "parameters" ? null : "";
    const value = isMap ? Object.fromEntries(entries.map(([name, item]) => [name, item ?? blank])) : entries.map(([, item]) => item);
    write(holder, field.path, entries.length || field.when?.[field.path] ? value : undefined);
    form.changed();
  };
  // A text value is edited as item 1 of its [name, value] entry, and the entry is then stored.
  const ofEntries = { ...form, changed: store, reshape: (change) => form.reshape(() => (change(), store())) };
  const members = (entry) => controls(field.fields, ...(holdsTexts ? [entry, ofEntries] : [entry[1], form]), `${at}.${entry[0]}.`);
  const button = (label, text, change, className = "quiet") =>
    element("button", { type: "button", className, ariaLabel: label, title: label, onclick: () => (change(), store(), form.draw()) }, text);
  const rows = entries.map((entry, n) => {
    const name = isMap && element("input", { value: entry[0], oninput: () => ((entry[0] = name.value), store()) });
    return element(
      "div",
      { className: "item" },
      element("div", { className: "fields" }, name && element("label", {}, "Name", name), ...members(entry)),
      n > 0 && button("Move up", "↑", () => entries.splice(n - 1, 0, ...entries.splice(n, 1))),
      button("Remove", "✕", () => entries.splice(n, 1)),
    );
  });
  const fresh = () => [isMap ? `item_${entries.length + 1}${field.path === "files" ? ".sql" : ""}` : "", holdsTexts ? undefined : {}];
  const add = button(`Add to ${field.label}`, "Add", () => entries.push(fresh()), "small");
  return [element("h3", {}, field.label), field.help && element("small", {}, field.help), ...rows, add];
}

const widgets = {
  select: (field, holder, form) =>
    chosen([...(field.default ? [] : [""]), ...field.choices], read(holder, field.path) ?? field.default ?? "", (control) =>
      form.reshape(() => write(holder, field.path, control.value || undefined)),
    ),
  mode(field, holder, form) {
    const value = read(holder, field.path);
    const isExact = Array.isArray(field.default) || (field.default && typeof field.default === "string");
    const isDefault = JSON.stringify(value) === JSON.stringify(field.default);
    const isSecond = isExact ? isDefault : value !== undefined;
    return chosen(field.choices, field.choices[Number(isSecond)], (control) =>
      form.reshape(() => write(holder, field.path, control.selectedIndex ? structuredClone(field.default) : undefined), value && !isDefault),
    );
  },
  check(field, holder, form) {
    const control = element("input", { type: "checkbox", checked: read(holder, field.path) ?? Boolean(field.default) });
    control.addEventListener("change", () => {
      write(holder, field.path, control.checked === Boolean(field.default) ? undefined : control.checked);
      form.changed();
    });
    return control;
  },
};

export function controls(fields, holder, form, prefix = "") {
  return fields
    .filter((field) => form.applies(field.when, holder))
    .map((field) => {
      const at = prefix + field.path;
      let made;
      if (field.fields?.length) {
        made = element("div", { className: `wide items${read(holder, field.path) ? "" : " none"}` }, ...items(field, holder, form, at));
      } else {
        const control = (widgets[field.widget] ?? typed)(field, holder, form);
        const className = field.widget === "check" ? "check" : control.matches("textarea") ? "wide" : "";
        const parts = field.widget === "check" ? [control, field.label] : [field.label, field.widget === "sql" ? sqlEditor(control, form.tables) : control];
        made = element("label", { className }, ...parts, field.help && element("small", {}, field.help));
        control.ariaLabel = field.label;
      }
      made.dataset.at = at;
      return made;
    });
}
