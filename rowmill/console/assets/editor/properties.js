// The Properties tab: one declaration, as a form or as JSON, and saving it.

import { leaveFor, once } from "../actions.js";
import { call, toast } from "../api.js";
import { refresh } from "../live.js";
import { Checker } from "./checker.js";
import * as conflict from "./conflict.js";
import { copyOf, isSame, parse, stringify } from "./documents.js";
import { DeclarationForm } from "./form.js";
import { JsonView } from "./json-view.js";
import { describe } from "./marks.js";
import { merge } from "./merging.js";
import { UnsavedEdit } from "./unsaved.js";

const editor = document.getElementById("editor");
const asJson = document.getElementById("as-json");
const bar = editor.querySelector(".savebar");
const refusal = bar.querySelector(".problem");
const problemCount = document.getElementById("problem-count");
const { api } = editor.dataset;
const unsaved = new UnsavedEdit(editor.dataset.edit);

// The version that the edit started from, and a later one that someone else has saved.
let base = conflict.versionFrom(editor.dataset.declaration);
let newer = null;

const sections = JSON.parse(editor.dataset.layout);
const form = new DeclarationForm(editor.querySelector("fieldset"), sections, copyOf(base.declaration));
let view = form;
const checker = form.isReadOnly ? null : new Checker(form, document.getElementById("outline"), () => view);

const isEdited = () => !isSame(form.draft, base.declaration) || view.localProblems().length > 0;

// Showing the draft

function showAsJson(text = stringify(form.draft)) {
  view.clear();
  view = new JsonView(form, text);
  asJson.checked = true;
}

function showAsForm() {
  view.clear();
  view = form;
  asJson.checked = false;
  form.draw();
}

function show(draft) {
  form.draft = draft;
  if (asJson.checked || !form.fields.canShowAll()) showAsJson();
  else showAsForm();
}

function refuse(message) {
  refusal.hidden = !message;
  refusal.textContent = message;
}

// Returns whether the JSON editor's text can be shown in the form, after writing out its shorthand.
async function prepareForForm() {
  if (view.localProblems().length) return false;
  if (form.fields.canShowAll()) return true;
  const wasEdited = isEdited();
  const writtenOut = await checker?.check();
  if (!writtenOut) return false;
  form.draft = writtenOut;
  if (!wasEdited) base.declaration = copyOf(writtenOut);
  return true;
}

async function switchView() {
  if (asJson.checked) {
    showAsJson();
  } else if (await prepareForForm()) {
    showAsForm();
  } else {
    asJson.checked = true;
    toast("The form cannot show this. Fix the marked problems first.", "bad");
  }
  form.changed();
}

function noteEdit() {
  if (form.isReadOnly) return;
  bar.hidden = !isEdited();
  refuse("");
  if (newer) conflict.showClashes(merge(base.declaration, form.draft, newer.declaration).clashes);
  if (bar.hidden) return unsaved.forget();
  unsaved.keep({
    generation: base.generation,
    base: stringify(base.declaration),
    text: asJson.checked ? view.text : stringify(form.draft),
    isJson: asJson.checked,
  });
}

function showProblemCount() {
  const count = checker.problems.length;
  problemCount.hidden = count === 0;
  problemCount.textContent = count === 1 ? "1 problem" : `${count} problems`;
}

// Saving, and the saves of others

function startFrom(version, draft = copyOf(version.declaration)) {
  base = version;
  newer = null;
  conflict.hideConflict();
  show(draft);
  form.changed();
}

// Follows the working version, unless that would replace something that has been typed.
async function catchUp() {
  const asked = base;
  const working = await conflict.fetchWorkingVersion(api);
  if (base !== asked || working?.generation === base.generation) return;
  if (!working) return conflict.showDeletion();
  if (!isEdited()) return startFrom(working);
  await conflict.showChanges(base.generation, working.generation);
  newer = working;
  noteEdit();
}

function keepBothEdits() {
  const [problem] = view.localProblems();
  if (problem) return refuse(describe(problem));
  startFrom(newer, copyOf(merge(base.declaration, form.draft, newer.declaration).value));
  toast("Both edits are in the form. Look it over, and save.");
}

// Sends the draft, and returns the reply. If that is refused, it shows why and returns undefined.
async function send(method, path, headers) {
  const local = view.localProblems();
  try {
    if (local.length) throw Object.assign(new Error(local.map(describe).join("\n")), { problems: local });
    return await call(method, path, stringify(form.draft), headers);
  } catch (error) {
    if (["outdated", "not_found"].includes(error.code)) await catchUp();
    if (method === "PUT" && error.problems.length === 0 && conflict.isShown()) {
      conflict.focusConflict();
      refuse("Not saved, because the pipeline has changed meanwhile. Choose above what to keep.");
    } else {
      refuse(error.message);
    }
    view.mark(error.problems);
    return undefined;
  }
}

async function save() {
  const declaration = copyOf(form.draft);
  const saved = await send("PUT", api, { "if-match": `"${base.generation}"` });
  if (!saved) return;
  base = { generation: saved.generation, declaration };
  noteEdit();
  toast(`Saved as generation ${saved.generation}.`);
  await refresh();
}

async function saveAsNew() {
  const saved = await send("POST", "/api/v1/pipelines");
  if (!saved) return;
  unsaved.forget();
  leaveFor(`/pipelines/${saved.name}`, ["Saved as a new pipeline."]);
}

const showingErrors = (work) => work().catch((error) => toast(error.message, "bad"));
const whenIdle = (work) => once(bar, () => showingErrors(work));

function watchForOtherSaves() {
  const live = document.getElementById("saved-facts");
  live.addEventListener("swapped", () => {
    const working = Number(live.querySelector("[data-generation]").dataset.generation);
    // While this page is saving, the new generation may be its own.
    if (working > (newer ?? base).generation && bar.ariaBusy !== "true") showingErrors(catchUp);
  });
}

// Starting

function restore(edit) {
  const working = base;
  base = { generation: edit.generation, declaration: parse(edit.base) };
  if (edit.isJson) showAsJson(edit.text);
  else show(parse(edit.text));
  noteEdit();
  if (isEdited()) toast("Your unsaved changes are still here.");
  if (working.generation !== base.generation) showingErrors(catchUp);
}

async function startEditing() {
  form.addEventListener("edited", noteEdit);
  checker.addEventListener("checked", showProblemCount);
  problemCount.addEventListener("click", () => checker.problems?.length && view.goTo(checker.problems[0].at));
  editor.addEventListener("submit", (event) => {
    event.preventDefault();
    whenIdle(save);
  });
  for (const button of document.querySelectorAll("[data-discard]")) {
    button.addEventListener("click", () => startFrom(newer ?? base));
  }
  document.getElementById("keep-both").addEventListener("click", keepBothEdits);
  document.getElementById("save-as-new").addEventListener("click", () => whenIdle(saveAsNew));
  unsaved.warnBeforeLosing();
  if (unsaved.read()) restore(unsaved.read());

  await Promise.all([checker.check(), form.names.fetch()]);
  if (form.draft.get("kind") === "sql") await form.names.fetchRemoteTables();
  form.offerSuggestions();
}

export const currentDraft = () => stringify(form.draft);

// A browser may have restored the switch from before a reload.
asJson.checked = false;
asJson.addEventListener("change", switchView);
show(form.draft);
watchForOtherSaves();
if (!form.isReadOnly) startEditing();
