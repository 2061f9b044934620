// A declaration as one JSON document. It offers the page what a DeclarationForm does.

import { element } from "../api.js";
import { CodeEditor } from "./code.js";
import { Mapping, parse, repeatedNames } from "./documents.js";
import { onLinesOf, syntaxProblems } from "./marks.js";

export class JsonView {
  #editor;

  // Whenever the text is a JSON object, it becomes the form's draft.
  constructor(form, text) {
    this.form = form;
    this.#editor = new CodeEditor({
      widget: "json",
      label: "The declaration as JSON",
      text,
      names: form.names,
      isReadOnly: form.isReadOnly,
      onInput: () => {
        this.#updateDraft();
        form.changed();
      },
    });
    this.#updateDraft();
    form.clear();
    form.sheet.append(element("div", { className: "whole" }, this.#editor.element));
  }

  get text() {
    return this.#editor.text;
  }

  #updateDraft() {
    if (this.#shapeProblems().length) return;
    this.form.draft = parse(this.text);
    // It may have been pasted along with the rest. The page knows which generation is being edited.
    this.form.draft.delete("generation");
  }

  #shapeProblems() {
    const problems = syntaxProblems(this.text);
    if (problems.length || parse(this.text) instanceof Mapping) return problems;
    return [{ at: [], line: 1, message: "a declaration is a JSON object, in braces" }];
  }

  localProblems() {
    const problems = this.#shapeProblems();
    return problems.length ? problems : repeatedNames(this.form.draft);
  }

  mark(problems) {
    this.#editor.mark(onLinesOf(this.text, problems));
  }

  goTo(path) {
    const [{ line = 1 }] = onLinesOf(this.text, [{ at: path }]);
    this.#editor.goToLine(line);
  }

  clear() {
    this.#editor.destroy();
  }
}
