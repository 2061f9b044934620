// The rules of a form's fields, as layouts/fields.py describes them: which are shown, and which values they can show.

import { isScalar, Mapping } from "./documents.js";
import { startsWith } from "./slots.js";
import { canSpell } from "./spelling.js";

export const hasItems = (field) => Boolean(field.fields?.length);

// What a new or emptied item of a list or a map holds.
export function blankItem({ fields: [first] }) {
  if (first.path) return new Mapping();
  if (first.widget === "words") return [];
  return first.is_nullable ? null : "";
}

// Whether the field's control can show the value. It cannot show shorthand, such as one word in place of a list.
function canShow(field, value) {
  if (value === undefined || field.widget === "mode" || field.widget === "json") return true;
  if (field.widget === "list") return Array.isArray(value);
  if (field.widget === "map") return value instanceof Mapping;
  if (field.widget === "values" && value instanceof Mapping) return true;
  if (field.widget === "check") return typeof value === "boolean";
  if (field.widget === "select") return value === "" || field.choices.includes(value);
  return canSpell(field.widget, value);
}

export class Fields {
  // `root` is the slot of the whole declaration. In the methods, `holder` is that or the slot of an item.
  constructor(sections, root) {
    this.all = sections.flatMap((section) => section.fields);
    this.root = root;
  }

  #applies(field, holder) {
    return Object.entries(field.when ?? {}).every(([condition, wanted]) => {
      const [path, compared] = condition.split("=");
      const value = (path.startsWith(".") ? holder.at(path.slice(1)) : this.root.at(path)).get();
      if (Array.isArray(wanted)) return wanted.includes(value ?? this.#defaultOf(path));
      return wanted === (compared ? value === compared : value !== undefined);
    });
  }

  #defaultOf(path) {
    return this.all.find((field) => field.path === path)?.default;
  }

  #applying(fields, holder) {
    return fields.filter((field) => this.#applies(field, holder));
  }

  // The fields that apply, and one for each value that would be invisible otherwise.
  shown(fields = this.all, holder = this.root) {
    const shown = this.#applying(fields, holder);
    for (const field of fields) {
      const value = holder.at(field.path).get();
      const isCovered = shown.some((other) => other.path === field.path);
      if (value !== undefined && !isCovered && field.widget !== "mode" && canShow(field, value)) shown.push(field);
    }
    return fields.filter((field) => shown.includes(field));
  }

  // Each field that applies, at any depth, with its slot.
  *#everyApplying(fields = this.all, holder = this.root) {
    for (const field of this.#applying(fields, holder)) {
      const slot = holder.at(field.path);
      yield { field, slot, holder, place: JSON.stringify(slot.path()) };
      if (!hasItems(field) || !canShow(field, slot.get())) continue;
      if (field.widget === "values" && Array.isArray(slot.get())) continue;
      for (const item of slot.items(() => blankItem(field))) yield* this.#everyApplying(field.fields, item);
    }
  }

  // Whether the form can show the whole declaration as it is written.
  canShowAll() {
    const applying = [...this.#everyApplying()];
    const modes = applying.filter(({ field }) => field.widget === "mode");
    const isChoiceOfMode = (slot) => modes.some(({ field }) => field.is_exact && field.default === slot.get());

    return applying.every(({ field, slot, holder }) => {
      const names = field.path ? field.path.split(".") : [];
      const parents = names.map((_, depth) => holder.at(names.slice(0, depth).join(".")));
      const isMapping = (parent) => parent.get() === undefined || parent.get() instanceof Mapping;
      return canShow(field, slot.get()) && parents.every((parent) => isMapping(parent) || isChoiceOfMode(parent));
    });
  }

  // Makes a change that decides which fields apply, and removes the values of those that no longer do.
  // Returns the labels of the fields that lost something.
  reshape(change) {
    const before = [...this.#everyApplying()];
    change();
    const after = Map.groupBy(this.#everyApplying(), ({ place }) => place);
    const lost = new Set();
    const dropped = [];
    for (const { field, slot, place } of before) {
      const isInDropped = dropped.some((outer) => startsWith(slot.path(), outer.path()));
      const value = slot.get();
      if (value === undefined || isInDropped) continue;
      if (after.get(place)?.every((successor) => canShow(successor.field, value))) continue;
      if (!isEmpty(value)) lost.add(field.label);
      dropped.push(slot);
    }
    for (const slot of dropped) slot.set(undefined);
    return [...lost];
  }
}

export function isEmpty(value) {
  if (isScalar(value)) return value === undefined || value === "";
  return (Array.isArray(value) ? value : value.entries).length === 0;
}
