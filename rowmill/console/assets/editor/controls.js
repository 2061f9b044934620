// The control of one field that holds a single value, with its label and its help.

import { element } from "../api.js";
import { CodeEditor, isCode } from "./code.js";
import { fromPlain, isSame, Mapping } from "./documents.js";
import { isEmpty } from "./fields.js";
import { read, spell } from "./spelling.js";

const WIDE = ["sql", "condition", "prompt", "json", "plain"];
let controlsMade = 0;

// Returns the function that stores what has been typed.
function storing(field, slot, form) {
  const first = slot.get();
  // Such a field is shown only while it is set, so emptying it must not unset it.
  const mustStay = field.when?.[field.path] === true || field.when?.[`.${field.path}`] === true;
  return (typed) => {
    const blank = { json: new Mapping(), words: [] }[field.widget] ?? "";
    slot.set(read(field.widget, typed, first) ?? (mustStay ? blank : undefined));
    form.changed();
  };
}

// An input would drop line breaks, so a text that has any gets a text area.
export function textInput(value, suggests, form, hasLines = /[\r\n]/.test(value)) {
  const control = element(hasLines ? "textarea" : "input", { value, spellcheck: false, autocomplete: "off" });
  if (suggests && !hasLines) control.setAttribute("list", form.suggestionList(suggests));
  return control;
}

function textControl(field, slot, form) {
  const value = spell(field.widget, slot.get());
  const control = field.widget === "values" ? textInput(value, "", form, true) : textInput(value, field.suggests, form);
  control.placeholder = [field.default ?? ""].flat().join(", ");
  const store = storing(field, slot, form);
  control.addEventListener("input", () => store(control.value));
  return control;
}

function selectOf(options, value, choose) {
  const control = element("select");
  control.append(...options.map((option) => element("option", { value: option }, option || "—")));
  control.value = value;
  control.addEventListener("change", () => choose(control.value));
  return control;
}

function selectControl(field, slot, form) {
  const options = field.default ? field.choices : ["", ...field.choices];
  return selectOf(options, slot.get() ?? field.default ?? "", (choice) => {
    form.reshape(() => slot.set(choice || undefined));
  });
}

// A choice between two ways of writing something. The second way sets the field to its `default`.
function modeControl(field, slot, form) {
  const [first, second] = field.choices;
  const start = fromPlain(field.default);
  const isSecond = field.is_exact ? isSame(slot.get(), start) : slot.get() !== undefined;
  return selectOf(field.choices, isSecond ? second : first, (choice) => {
    const isLost = !isEmpty(slot.get()) && !isSame(slot.get(), start);
    form.reshape(() => slot.set(choice === second ? start : undefined), isLost ? [field.label] : []);
  });
}

function checkControl(field, slot, form) {
  const usual = Boolean(field.default);
  const first = slot.get();
  const control = element("input", { type: "checkbox", checked: first ?? usual });
  control.addEventListener("change", () => {
    // A default that was written out stays so.
    const isImplied = control.checked === usual && first !== usual;
    slot.set(isImplied ? undefined : control.checked);
    form.changed();
  });
  return control;
}

const CONTROLS = { select: selectControl, mode: modeControl, check: checkControl };

// Puts a control of the browser's own in a box with a label.
export function labelled(control, label, help) {
  controlsMade += 1;
  control.id = `control-${controlsMade}`;
  const caption = element("label", { htmlFor: control.id }, label);
  const note = help && element("small", { id: `${control.id}-help` }, help);
  if (note) control.setAttribute("aria-describedby", note.id);
  if (control.type === "checkbox") return element("div", { className: "field tick" }, control, caption, note);
  return element("div", { className: "field" }, caption, control, note);
}

function codeField(field, slot, form) {
  const isBlank = field.widget === "json" && isEmpty(slot.get());
  const editor = new CodeEditor({
    widget: field.widget,
    label: field.label,
    text: isBlank ? "" : spell(field.widget, slot.get()),
    names: form.names,
    isReadOnly: form.isReadOnly,
    onInput: storing(field, slot, form),
  });
  const caption = element("span", { className: "caption", onclick: () => editor.focus() }, field.label);
  const box = element("div", { className: "field" }, caption, editor.element);
  if (field.help) box.append(element("small", {}, field.help));
  box.classList.toggle("wide", WIDE.includes(field.widget));
  return form.place({ slot, box, editor, isJson: field.widget === "json" });
}

export function singleField(field, slot, form) {
  if (isCode(field.widget)) return codeField(field, slot, form);
  const control = (CONTROLS[field.widget] ?? textControl)(field, slot, form);
  return form.place({ slot, box: labelled(control, field.label, field.help), control });
}
