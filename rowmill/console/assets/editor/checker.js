// Has the server check the draft whenever the typing pauses, and marks the problems in the form.

import { element } from "../api.js";
import { load, unload } from "../live.js";
import { parse, stringify } from "./documents.js";
import { describe, sectionOf } from "./marks.js";

const PAUSE_MS = 400;

export class Checker extends EventTarget {
  // Null while the draft has changes that have not been checked.
  problems = null;
  #timer;
  #edits = 0;

  // `holder` gets the list of problems and the graph. `view` returns the form or its JSON view.
  constructor(form, holder, view = () => form) {
    super();
    Object.assign(this, { form, holder, view });
    form.addEventListener("edited", () => this.#checkSoon());
    holder.addEventListener("click", ({ target }) => {
      const path = target.closest("[data-problem-at]")?.dataset.problemAt;
      if (path) view().goTo(JSON.parse(path));
    });
  }

  #checkSoon() {
    this.#edits += 1;
    this.problems = null;
    this.holder.classList.add("unchecked");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.check(), PAUSE_MS);
  }

  // Returns the draft with its shorthand written out, or undefined if it could not be saved.
  async check() {
    clearTimeout(this.#timer);
    this.#edits += 1;
    const edits = this.#edits;
    const local = this.view().localProblems();
    if (local.length) return this.#showLocal(local);

    const succeeded = await load(this.holder, "/parts/outline", `{"written": ${stringify(this.form.draft)}}`);
    if (!succeeded || edits !== this.#edits) return undefined;
    const text = this.holder.querySelector("[data-outline]").dataset.outline;
    const outline = JSON.parse(text);
    this.form.names.learn(outline);
    this.form.offerSuggestions();
    this.#show(outline.located_problems);
    return parse(text).get("declaration") ?? undefined;
  }

  #showLocal(problems) {
    unload(this.holder);
    const banner = (problem) => element("div", { className: "banner bad" }, element("p", {}, describe(problem)));
    this.holder.append(...problems.map(banner));
    this.#show(problems);
  }

  #show(problems) {
    this.problems = problems;
    this.holder.classList.remove("unchecked");
    this.view().mark(problems);
    this.#showFirings();
    this.dispatchEvent(new Event("checked"));
  }

  #showFirings() {
    this.form.sheet.querySelector(".firings")?.remove();
    const firings = this.holder.querySelector(".firings");
    if (firings) sectionOf(this.form.places, ["trigger"])?.append(firings.cloneNode(true));
  }
}
