// CodeMirror, for SQL, prompts and JSON.

import { element } from "../api.js";
import * as cm from "../vendor/codemirror.js";
import { placeholderCompletions, sqlCompletions } from "./completions.js";

const { EditorView, tags } = cm;

const THEME = EditorView.theme({
  "&": { color: "var(--text)", minHeight: "inherit" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { font: "12.5px/1.6 var(--mono)", minHeight: "inherit" },
  ".cm-content, .cm-gutters": { minHeight: "inherit !important" },
  ".cm-content": { padding: "6px 0", caretColor: "var(--text)" },
  ".cm-line": { padding: "0 10px" },
  ".cm-gutters": { background: "var(--sunk)", color: "var(--muted)", border: "none", borderRadius: "6px 0 0 6px" },
  ".cm-lineNumbers .cm-gutterElement": { minWidth: "4ch", padding: "0 8px" },
  ".cm-tooltip": { background: "var(--card)", border: "1px solid var(--line)", borderRadius: "7px" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": { font: "12.5px/1.6 var(--mono)", padding: "4px" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li[aria-selected]": { background: "var(--sunk)", color: "var(--text)" },
  ".cm-completionDetail": { marginLeft: "2ch", color: "var(--muted)", fontStyle: "normal" },
  ".cm-line:has(.cm-lintRange-error, .cm-lintPoint-error)": {
    background: "color-mix(in srgb, var(--bad) 5%, transparent)",
    boxShadow: "inset 3px 0 var(--bad)",
  },
  // CodeMirror's own underline is a data: image, which the content security policy refuses.
  ".cm-lintRange.cm-lintRange-error": { backgroundImage: "none", textDecoration: "underline wavy var(--bad)" },
  ".placeholder": { color: "var(--accent)", fontWeight: 600 },
});

const COLOURS = cm.HighlightStyle.define([
  { tag: [tags.keyword, tags.propertyName], color: "var(--info)" },
  { tag: tags.string, color: "var(--accent)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--warn)" },
  { tag: tags.comment, color: "var(--muted)" },
]);

const placeholderMarks = new cm.MatchDecorator({
  regexp: /\{\{[^{}]*\}\}/g,
  decoration: cm.Decoration.mark({ class: "placeholder" }),
});

const PLACEHOLDERS = cm.ViewPlugin.define(
  (view) => ({
    marks: placeholderMarks.createDeco(view),
    update(change) {
      this.marks = placeholderMarks.updateDeco(change, this.marks);
    },
  }),
  { decorations: (plugin) => plugin.marks },
);

// Tab accepts a completion, and otherwise leaves the editor as it leaves any control.
const KEYS = cm.keymap.of([{ key: "Tab", run: cm.acceptCompletion }, ...cm.defaultKeymap, ...cm.historyKeymap]);

// Left to itself, Chromium gives text that replaces a coloured word an inline style, which the policy refuses.
const REPLACING = EditorView.domEventHandlers({
  beforeinput(event, view) {
    const selection = view.root.getSelection?.();
    if (event.inputType !== "insertText" || !selection?.rangeCount) return false;
    const range = selection.getRangeAt(0);
    const from = view.posAtDOM(range.startContainer, range.startOffset);
    const to = view.posAtDOM(range.endContainer, range.endOffset);
    if (from === to) return false;
    // A selection may reach beyond the lines that are drawn, so CodeMirror's own comes first.
    const { main } = view.state.selection;
    const replaced = main.from <= from && main.to >= to ? main : { from, to };
    const insert = view.state.toText(event.data);
    view.dispatch({
      changes: { from: replaced.from, to: replaced.to, insert },
      selection: { anchor: replaced.from + insert.length },
      userEvent: "input.type",
    });
    return true;
  },
});

function languageOf(widget, names) {
  const completing = (...sources) => cm.autocompletion({ override: sources, icons: false, interactionDelay: 0 });
  const placeholders = placeholderCompletions(names);
  const sql = [cm.PostgreSQL.language, completing(placeholders, ...sqlCompletions(names))];
  const languages = {
    sql: [sql, cm.lineNumbers()],
    condition: sql,
    expression: sql,
    prompt: [completing(placeholders), cm.lineNumbers()],
    json: [cm.json(), completing(placeholders), cm.lineNumbers()],
    plain: cm.lineNumbers(),
  };
  return languages[widget];
}

export const isCode = (widget) => ["sql", "condition", "expression", "prompt", "json", "plain"].includes(widget);

export class CodeEditor {
  // `names` gives what may be completed; see names.js.
  constructor({ widget, label, text, names, isReadOnly, onInput }) {
    this.element = element("div", { className: `code ${widget}` });
    // In a shadow root CodeMirror needs no style element, which the content security policy would refuse.
    const root = this.element.attachShadow({ mode: "open" });
    this.view = new EditorView({
      doc: text,
      parent: root,
      root,
      extensions: [
        THEME,
        KEYS,
        REPLACING,
        PLACEHOLDERS,
        languageOf(widget, names),
        cm.syntaxHighlighting(COLOURS),
        cm.history(),
        cm.bracketMatching(),
        cm.EditorState.readOnly.of(isReadOnly),
        EditorView.editable.of(!isReadOnly),
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": label, "aria-disabled": String(isReadOnly), tabindex: "0" }),
        EditorView.updateListener.of((change) => change.docChanged && onInput(this.text)),
      ],
    });
  }

  get text() {
    return this.view.state.doc.toString();
  }

  // Replaces the selection.
  insert(text) {
    this.view.dispatch(this.view.state.replaceSelection(text));
    this.focus();
  }

  goToLine(number) {
    this.view.dispatch({ selection: { anchor: this.view.state.doc.line(number).from }, scrollIntoView: true });
    this.focus();
  }

  focus() {
    this.view.focus();
  }

  destroy() {
    this.view.destroy();
  }

  // Underlines each problem that has a line, or quotes a word of the text.
  mark(problems) {
    const diagnostics = problems.flatMap((problem) => {
      const range = this.#rangeOf(problem);
      return range ? [{ ...range, severity: "error", message: problem.message }] : [];
    });
    this.view.dispatch(cm.setDiagnostics(this.view.state, diagnostics));
    this.view.contentDOM.ariaInvalid = String(problems.length > 0);
    this.view.contentDOM.ariaDescription = problems.map((problem) => problem.message).join(" ");
  }

  #rangeOf({ line, message }) {
    const { doc } = this.view.state;
    const within = line ? doc.line(Math.min(line, doc.lines)) : { from: 0, to: doc.length, text: this.text };
    const word = message.match(/["']([^"']+)["']|\{\{.*?\}\}/);
    const quoted = word?.[1] ?? word?.[0];
    const index = quoted ? within.text.indexOf(quoted) : -1;
    if (index >= 0) return { from: within.from + index, to: within.from + index + quoted.length };
    return line ? { from: within.from, to: within.to } : undefined;
  }
}
