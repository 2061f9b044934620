// What the code editors complete. Each source asks `names` anew, since the draft changes while the editor is open.

import { keywordCompletionSource, PostgreSQL, schemaCompletionSource } from "../vendor/codemirror.js";

const PHRASES = ["CREATE OR REFRESH TABLE", "CREATE OR REFRESH SOURCE VIEW", "KEEP ROWS", "GROUP BY", "ORDER BY"];
const OPEN_PLACEHOLDER = /\{\{\s*[^{}\s]*/;

function columnOptions(columns) {
  return Object.entries(columns).map(([label, type]) => {
    const isPlain = /^[a-z_][a-z0-9_.]*$/.test(label);
    const quoted = label.replace(/[^.]+/g, (part) => `"${part.replaceAll('"', '""')}"`);
    return { label, detail: type, boost: 2, apply: isPlain ? label : quoted };
  });
}

export function placeholderCompletions(names) {
  return (context) => {
    const typed = context.matchBefore(OPEN_PLACEHOLDER);
    if (!typed) return null;
    const closing = /^\s*\}\}/.test(context.state.sliceDoc(context.pos, context.pos + 4)) ? "" : "}}";
    const options = Object.entries(names.placeholders()).map(([label, detail]) => ({
      label,
      detail,
      apply: label + closing,
    }));
    return { from: typed.from + typed.text.match(/^\{\{\s*/)[0].length, options };
  };
}

// Tables, and the columns after the name or the alias of a table.
function tablesAndQualifiedColumns(names) {
  return (context) => {
    const schema = Object.fromEntries(names.tables().map(({ name, columns }) => [name, columnOptions(columns)]));
    return schemaCompletionSource({ dialect: PostgreSQL, schema })(context);
  };
}

// The columns that the pipeline reads and those of the tables that the text names, and Rowmill's own statements.
function bareColumnsAndPhrases(names) {
  return (context) => {
    const typed = context.matchBefore(/[\w.]*/);
    if (!typed.text && !context.explicit) return null;
    const words = new Set(context.state.doc.toString().match(/[\w.]+/g));
    const named = names.tables().filter((table) => words.has(table.name));
    const columns = Object.assign({}, names.columns(), ...named.map((table) => table.columns));
    const phrases = typed.text.includes(".") ? [] : PHRASES.map((label) => ({ label }));
    return { from: typed.from, options: [...columnOptions(columns), ...phrases] };
  };
}

export function sqlCompletions(names) {
  const keywords = keywordCompletionSource(PostgreSQL, true);
  const sources = [tablesAndQualifiedColumns(names), bareColumnsAndPhrases(names), keywords];
  return sources.map((source) => (context) => (context.matchBefore(OPEN_PLACEHOLDER) ? null : source(context)));
}
