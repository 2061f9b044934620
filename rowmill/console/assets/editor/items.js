// The fields that hold several items: lists, maps, and an output's allowed values.

import { element } from "../api.js";
import { labelled, singleField, textInput } from "./controls.js";
import { Mapping } from "./documents.js";
import { blankItem, hasItems } from "./fields.js";

function button(label, text, className, onclick) {
  return element("button", { type: "button", className, ariaLabel: label, title: label, onclick }, text);
}

function unusedName(field, taken) {
  for (let number = taken.length + 1; ; number += 1) {
    const name = (field.new_name ?? "item_{}").replace("{}", number);
    if (!taken.includes(name)) return name;
  }
}

function nameField(field, entry, form) {
  const control = textInput(entry[0], field.name_suggests, form);
  control.addEventListener("input", () => {
    entry[0] = control.value;
    form.changed();
  });
  return labelled(control, field.name_label ?? "Name");
}

function itemsField(field, slot, form) {
  const isInItem = slot.path().join(".") !== field.path;
  const isMap = field.widget !== "list";
  const value = slot.get() ?? (isMap ? new Mapping() : []);
  const entries = isMap ? value.entries : value;

  function store(focusedPath) {
    const mustStay = field.when?.[field.path] === true;
    slot.set(entries.length || mustStay ? value : undefined);
    form.draw(focusedPath);
    form.changed();
  }

  function add() {
    const name = isMap ? unusedName(field, value.names) : entries.length;
    entries.push(isMap ? [name, blankItem(field)] : blankItem(field));
    store([...slot.path(), name]);
  }

  function moveUp(index) {
    entries.splice(index - 1, 0, ...entries.splice(index, 1));
    store([...slot.path(), isMap ? entries[index - 1][0] : index - 1]);
  }

  function remove(index) {
    entries.splice(index, 1);
    store();
  }

  function row(item, index) {
    const box = form.place({ slot: item, box: element("div", { className: "item" }) });
    const name = isMap && nameField(field, entries[index], form);
    const members = form.fields.shown(field.fields, item).map((member) => anyField(member, item, form));
    const up = button("Move up", "↑", "quiet", () => moveUp(index));
    up.disabled = index === 0;
    const actions = element("div", {}, up, button("Remove", "✕", "quiet", () => remove(index)));
    box.append(element("div", { className: "fields" }, name, ...members), actions);
    return box;
  }

  const box = form.place({ slot, box: element("div", { className: "items", role: "group", ariaLabel: field.label }) });
  // Within an item, an empty list takes only the room of one field.
  box.classList.add(entries.length || !isInItem ? "wide" : "none");
  box.append(element("span", { className: "caption" }, field.label));
  if (field.help && field.widget !== "values") box.append(element("small", {}, field.help));
  box.append(...slot.items(() => blankItem(field)).map(row), button(`Add to ${field.label}`, "Add", "small", add));
  return box;
}

// Allowed values are lines of a text, until each is given a meaning.
function valuesField(field, slot, form) {
  if (slot.get() instanceof Mapping) return itemsField(field, slot, form);

  function describe() {
    const values = slot.get() ?? [unusedName(field, [])];
    slot.set(new Mapping(values.map((value) => [String(value), null])));
    form.draw([...slot.path(), String(values[0])]);
    form.changed();
  }

  const box = singleField(field, slot, form);
  box.append(element("button", { type: "button", className: "link", onclick: describe }, "Give each a meaning"));
  return box;
}

export function anyField(field, holder, form) {
  const slot = holder.at(field.path);
  if (field.widget === "values") return valuesField(field, slot, form);
  return hasItems(field) ? itemsField(field, slot, form) : singleField(field, slot, form);
}
