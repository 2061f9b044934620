// How a value is written in a control, and read back. Reading what was written gives the same value.

import { isNumber, isScalar, Numeral, parse, stringify } from "./documents.js";

const QUOTED = String.raw`"[^"\\\n]*(?:\\.[^"\\\n]*)*"`;

// The text that a JSON string stands for. Undefined for anything else.
function unquoted(text) {
  try {
    return text.startsWith('"') ? JSON.parse(text) : undefined;
  } catch {
    return undefined;
  }
}

// A list as one text. An item that could be misread is put in double quotes.
function separatedBy(separator, joint) {
  const items = new RegExp(`\\s*${QUOTED} *(?=${separator}|$)|[^${separator}]+`, "g");

  function spellItem(item) {
    if (typeof item !== "string") return stringify(item);
    const isPlain = /^[^\s"](.*\S)?$/.test(item) && !item.includes(separator);
    return isPlain ? item : JSON.stringify(item);
  }

  return {
    fits: (value) => Array.isArray(value) && value.every(isScalar),
    spell: (value) => value.map(spellItem).join(joint),
    read(text, first) {
      // The 1 of an allowed value may be a number or a text. It stays what it was.
      const known = new Map((first ?? []).map((item) => [spellItem(item), item]));
      const words = (text.match(items) ?? []).map((word) => word.trim()).filter(Boolean);
      const value = words.map((word) => (known.has(word) ? known.get(word) : (unquoted(word) ?? word)));
      return value.length ? value : undefined;
    },
  };
}

const text = {
  fits: isScalar,
  spell: String,
  read: (typed) => typed || undefined,
};

const number = {
  ...text,
  read(typed, first) {
    const digits = typed.trim();
    // Dollars are stored as text, and stay so. What is no number is kept as text too, for the server to explain.
    return isNumber(digits) && typeof first !== "string" ? new Numeral(digits) : digits || undefined;
  },
};

const json = {
  fits: () => true,
  spell: (value) => (typeof value === "string" ? value : stringify(value)),
  read(typed) {
    try {
      const value = parse(typed);
      return isScalar(value) ? typed : value;
    } catch {
      // Unfinished JSON is kept as text, so that it outlasts a redraw.
      return typed.trim() ? typed : undefined;
    }
  },
};

const SPELLINGS = { number, json, words: separatedBy(",", ", "), values: separatedBy("\n", "\n") };
const spellingOf = (widget) => SPELLINGS[widget] ?? text;

export const canSpell = (widget, value) => spellingOf(widget).fits(value);
export const spell = (widget, value) => (value === undefined || value === null ? "" : spellingOf(widget).spell(value));

// Returns undefined for an empty control. `first` is the value that the control was drawn with.
export const read = (widget, typed, first) => spellingOf(widget).read(typed, first);
