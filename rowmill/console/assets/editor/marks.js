// Showing problems at their fields. A problem has the path `at`, a `message`, and perhaps a `line`.

import { element } from "../api.js";
import { lineAt, parse } from "./documents.js";
import { startsWith } from "./slots.js";

// The problem of a text that should be JSON, if it has one.
export function syntaxProblems(text, at = []) {
  try {
    parse(text);
    return [];
  } catch (error) {
    return [{ at, message: error.message, line: lineAt(text, error.offset) }];
  }
}

// Gives problems the lines of a JSON text, which holds the value at the path `start`.
export function onLinesOf(text, problems, start = []) {
  if (syntaxProblems(text).length) return problems;
  const values = [];
  parse(text, (path, offset) => values.push({ path: [...start, ...path], offset }));
  return problems.map((problem) => {
    const nearest = values.findLast(({ path }) => startsWith(problem.at, path));
    return { ...problem, line: lineAt(text, nearest.offset) };
  });
}

export function describe({ at, message, line }) {
  const where = [at.join("."), line && `line ${line}`].filter(Boolean).join(", ");
  return where ? `${where}: ${message}` : message;
}

// The innermost place that holds the path. A choice of mode comes before the control that shares its path.
export function placeOf(places, path) {
  const depthOf = (place) => place.slot.path().length;
  const around = places.filter((place) => startsWith(path, place.slot.path()));
  return around.toSorted((one, other) => depthOf(one) - depthOf(other)).at(-1);
}

// For a path such as "trigger", which has no control of its own.
export function sectionOf(places, path) {
  const inside = path.length ? places.find((place) => startsWith(place.slot.path(), path)) : undefined;
  return inside?.box.closest("details");
}

function noteOn(box, texts) {
  const note = element("small", { className: "problem", role: "status" }, texts.join("\n"));
  box.classList.add("wrong");
  box.closest("details").open = true;
  if (box.matches(".field")) box.append(note);
  else if (box.matches(".item")) box.firstChild.prepend(note);
  else box.firstChild.after(note);
}

export function markProblems(sheet, places, problems) {
  for (const note of sheet.querySelectorAll(".problem")) note.remove();
  for (const box of sheet.querySelectorAll(".wrong")) box.classList.remove("wrong");

  const byPlace = Map.groupBy(problems, ({ at }) => placeOf(places, at));
  for (const place of places) {
    const own = byPlace.get(place) ?? [];
    const path = place.slot.path();
    const text = (problem) => describe({ ...problem, at: place.control ? [] : problem.at.slice(path.length) });
    if (own.length) noteOn(place.box, own.map(text));
    place.editor?.mark(place.isJson && own.length ? onLinesOf(place.editor.text, own, path) : own);
    if (place.control) place.control.ariaInvalid = String(own.length > 0);
  }

  const bySection = Map.groupBy(byPlace.get(undefined) ?? [], ({ at }) => sectionOf(places, at));
  for (const [section, own] of bySection) {
    if (section) noteOn(section, own.map(describe));
  }
}
