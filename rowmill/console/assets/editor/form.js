// A declaration as a form. It draws the controls, and sends the event "edited" when the user has changed the draft.

import { element } from "../api.js";
import { copyOf, repeatedNames } from "./documents.js";
import { Fields } from "./fields.js";
import { anyField } from "./items.js";
import { markProblems, placeOf, sectionOf, syntaxProblems } from "./marks.js";
import { Names } from "./names.js";
import { Slot } from "./slots.js";

const FOCUSABLE = "input, select, textarea, button:enabled, .code";

function focus(control) {
  (control?.shadowRoot?.querySelector("[role=textbox]") ?? control)?.focus({ preventScroll: true });
}

export class DeclarationForm extends EventTarget {
  // Each field and item that is drawn: its slot, its box, and its control or code editor.
  places = [];
  #sections;
  #unfolded = new Set();
  #lists = new Map();

  // `sheet` is the fieldset to draw in.
  constructor(sheet, sections, draft) {
    super();
    this.sheet = sheet;
    this.#sections = sections;
    this.draft = draft;
    this.isReadOnly = sheet.disabled;
    this.root = new Slot({ path: () => [], get: () => this.draft, set: () => {} });
    this.fields = new Fields(sections, this.root);
    this.names = new Names(this.root);
    sheet.addEventListener("change", () => this.offerSuggestions());
  }

  // For the controls

  place(place) {
    this.places.push(place);
    place.box.dataset.at = place.slot.path().join(".");
    return place.box;
  }

  changed() {
    this.dispatchEvent(new Event("edited"));
  }

  // Makes a change that decides which other fields apply, but asks before anything that was written is lost.
  reshape(change, alsoLost = []) {
    const before = copyOf(this.draft);
    const lost = [...alsoLost, ...this.fields.reshape(change)];
    if (lost.length && !confirm(`This discards what you wrote in: ${lost.join(", ")}. Go on?`)) this.draft = before;
    this.#prefillGroupKey();
    this.draw();
    this.changed();
  }

  #prefillGroupKey() {
    const groupBy = this.root.at("trigger.group_by");
    const isWanted = this.root.at("trigger.kind").get() === "group" && groupBy.get() === undefined;
    if (isWanted && this.names.groupKey) groupBy.set(this.names.groupKey);
  }

  // Returns the id of the datalist for a field's `suggests`.
  suggestionList(source) {
    if (!this.#lists.has(source)) {
      const list = element("datalist", { id: `suggestions-${this.#lists.size}` });
      this.sheet.after(list);
      this.#lists.set(source, list);
    }
    return this.#lists.get(source).id;
  }

  // For the page

  offerSuggestions() {
    for (const [source, list] of this.#lists) {
      const suggestions = Object.entries(this.names.suggestions(source));
      // Replacing the options would close a list that the user has open.
      if (list.dataset.offered === JSON.stringify(suggestions)) continue;
      list.dataset.offered = JSON.stringify(suggestions);
      list.replaceChildren(...suggestions.map(([value, note]) => element("option", { value }, note)));
    }
  }

  clear() {
    for (const { editor } of this.places) editor?.destroy();
    this.places = [];
    this.sheet.replaceChildren();
  }

  // The focus goes to the field at `focusedPath`, or else stays where it was.
  draw(focusedPath) {
    const focused = [...this.sheet.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
    const scrolled = scrollY;
    this.clear();
    const shown = this.fields.shown();
    for (const section of this.#sections) {
      const fields = section.fields.filter((field) => shown.includes(field));
      if (fields.length) this.sheet.append(this.#section(section, fields));
    }
    scrollTo(0, scrolled);
    if (focusedPath) this.goTo(focusedPath);
    else focus(this.sheet.querySelectorAll(FOCUSABLE)[focused]);
    this.offerSuggestions();
  }

  #section({ title, is_folded: isFolded }, fields) {
    const hasValues = fields.some((field) => this.root.at(field.path).get() !== undefined);
    const boxes = fields.map((field) => anyField(field, this.root, this));
    const section = element("details", { className: "card", open: !isFolded || hasValues || this.#unfolded.has(title) });
    section.append(element("summary", {}, title), element("div", { className: "fields" }, ...boxes));
    section.addEventListener("toggle", () => (section.open ? this.#unfolded.add(title) : this.#unfolded.delete(title)));
    return section;
  }

  goTo(path) {
    const box = placeOf(this.places, path)?.box ?? sectionOf(this.places, path);
    if (!box) return;
    box.closest("details").open = true;
    box.scrollIntoView({ block: "nearest" });
    const control = box.querySelector(FOCUSABLE);
    focus(control);
    if (control?.matches("input")) control.select();
  }

  // What the server cannot be asked about, because sending it would lose something.
  localProblems() {
    const unfinished = this.places.filter(({ slot, isJson }) => isJson && typeof slot.get() === "string");
    return [...unfinished.flatMap(({ slot }) => syntaxProblems(slot.get(), slot.path())), ...repeatedNames(this.draft)];
  }

  mark(problems) {
    markProblems(this.sheet, this.places, problems);
  }
}
