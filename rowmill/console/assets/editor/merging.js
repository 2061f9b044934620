// Combining two edits of one declaration.

import { isSame, Mapping } from "./documents.js";

// Outputs, steps and the like by their names. Undefined unless every item has a name of its own.
function byName(list) {
  if (!Array.isArray(list) || !list.every((item) => item instanceof Mapping)) return undefined;
  const named = new Mapping(list.map((item) => [item.get("name") ?? item.get("column") ?? item.get("table"), item]));
  const names = new Set(named.names);
  return names.size === list.length && !names.has(undefined) ? named : undefined;
}

// Their order, unless mine has changed it. A name that only one side has follows the name that it follows there.
function mergedOrder(base, mine, theirs) {
  const shared = (one, other) => one.names.filter((name) => other.names.includes(name));
  const isReordered = !isSame(shared(mine, base), shared(base, mine));
  const [leading, other] = isReordered ? [mine, theirs] : [theirs, mine];
  const names = leading.names;
  other.names.forEach((name, index) => {
    if (!names.includes(name)) names.splice(names.indexOf(other.names[index - 1]) + 1, 0, name);
  });
  return names;
}

// Returns the merged `value`, and the paths that both sides changed in different ways. There it has my value.
export function merge(base, mine, theirs) {
  const clashes = [];

  function mergeMappings(versions, path) {
    const entries = mergedOrder(...versions).map((name) => {
      const values = versions.map((version) => version.get(name));
      return [name, mergeValues(...values, [...path, name])];
    });
    return new Mapping(entries.filter(([, value]) => value !== undefined));
  }

  function mergeValues(before, my, their, path) {
    if (isSame(before, my)) return their;
    if (isSame(before, their) || isSame(my, their)) return my;

    const mappings = [before ?? new Mapping(), my, their];
    if (mappings.every((version) => version instanceof Mapping)) return mergeMappings(mappings, path);
    const lists = [before ?? [], my, their].map(byName);
    if (lists.every(Boolean)) return mergeMappings(lists, path).entries.map(([, item]) => item);
    clashes.push(path.join("."));
    return my;
  }

  return { value: mergeValues(base, mine, theirs, []), clashes };
}
