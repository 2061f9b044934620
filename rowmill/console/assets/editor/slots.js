// A slot is one place in a declaration. A control reads and writes only its own slot, and only when it is used, so
// nothing else in the declaration can change.

import { Mapping } from "./documents.js";

export class Slot {
  // `path` is a function too, because a map's entry can be renamed. Setting undefined removes the value.
  constructor({ path, get, set }) {
    Object.assign(this, { path, get, set });
  }

  // The slot at a dotted path below this one. The empty path is this slot.
  at(path) {
    const names = path ? path.split(".") : [];
    return names.reduce((slot, name) => slot.#member(name), this);
  }

  #member(name) {
    const holder = () => (this.get() instanceof Mapping ? this.get() : undefined);
    return new Slot({
      path: () => [...this.path(), name],
      get: () => holder()?.get(name),
      set: (value) => {
        if (value === undefined && !holder()) return;
        const mapping = holder() ?? new Mapping();
        if (value === undefined) mapping.delete(name);
        else mapping.set(name, value);
        this.set(mapping.entries.length ? mapping : undefined);
      },
    });
  }

  // The slots of a list's or a map's items. An item that is emptied stays, and holds what `blank` returns.
  items(blank = () => null) {
    const value = this.get();
    if (value instanceof Mapping) {
      return value.entries.map((entry) => this.#item(() => entry[0], entry, 1, blank));
    }
    return Array.isArray(value) ? value.map((_, index) => this.#item(() => index, value, index, blank)) : [];
  }

  #item(name, array, index, blank) {
    return new Slot({
      path: () => [...this.path(), name()],
      get: () => array[index],
      set: (value) => {
        array[index] = value ?? blank();
      },
    });
  }
}

export function startsWith(path, start) {
  return start.length <= path.length && start.every((name, depth) => String(name) === String(path[depth]));
}
