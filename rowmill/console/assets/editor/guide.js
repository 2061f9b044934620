// The guided first pipeline. Enable is offered only while the price that is shown is that of what is written.

import { leaveFor, once } from "../actions.js";
import { bindToPipeline, call, unbindFromPipeline } from "../api.js";
import { load, unload } from "../live.js";
import { Checker } from "./checker.js";
import { parse, stringify } from "./documents.js";
import { DeclarationForm } from "./form.js";
import { describe, placeOf } from "./marks.js";
import { UnsavedEdit } from "./unsaved.js";

const ROWS_TO_TRY = 5;

const editor = document.getElementById("editor");
const trial = document.getElementById("trial");
const price = document.getElementById("price");
const refusal = document.getElementById("refusal");
const tryButton = document.getElementById("try");
const enableButton = document.getElementById("enable");
const draftLink = document.getElementById("open-draft");

const unsaved = new UnsavedEdit(location.pathname + location.search);
const kept = unsaved.read();
const draft = parse(kept?.text ?? editor.dataset.declaration);
const form = new DeclarationForm(editor.querySelector("fieldset"), JSON.parse(editor.dataset.layout), draft);
const checker = new Checker(form, document.getElementById("outline"));

// The name, the generation and the text of the last save, and when its pipeline was created.
let saved = kept?.saved;
if (saved) bindToPipeline(saved);

const isSaved = () => saved?.text === stringify(form.draft);

function remember() {
  unsaved.keep({ text: stringify(form.draft), saved });
  document.body.toggleAttribute("data-unsaved", !isSaved());
  draftLink.hidden = !saved;
  if (saved) draftLink.href = `/pipelines/${saved.name}`;
}

function withdrawPrice() {
  unload(price);
  enableButton.disabled = true;
}

async function create(text) {
  const { name, generation } = await call("POST", "/api/v1/pipelines", text);
  unbindFromPipeline();
  const { created_at: createdAt } = await call("GET", `/api/v1/pipelines/${name}/summary`);
  bindToPipeline({ name, createdAt });
  return { name, generation, createdAt };
}

async function saveText(text) {
  if (!saved) return create(text);
  try {
    return await call("PUT", `/api/v1/pipelines/${saved.name}`, text, { "if-match": `"${saved.generation}"` });
  } catch (error) {
    if (!["outdated", "not_found"].includes(error.code)) throw error;
    // The draft is somebody else's work now. Saving again makes a new pipeline.
    saved = undefined;
    throw Object.assign(error, { message: `${error.message}. Give the pipeline and its target new names to go on.` });
  }
}

async function save() {
  const problems = form.localProblems();
  if (problems.length) throw Object.assign(new Error(problems.map(describe).join("\n")), { problems });
  const text = stringify(form.draft);
  const { name, generation, createdAt = saved.createdAt } = await saveText(text);
  saved = { name, generation, createdAt, text };
  remember();
}

async function showPrice() {
  const succeeded = await load(price, `/pipelines/${saved.name}/parts/estimate?first_load=true`);
  if (isSaved()) enableButton.disabled = !succeeded;
  else withdrawPrice();
}

async function saveAndPrice() {
  await save();
  await showPrice();
}

async function saveAndTry() {
  await save();
  await load(trial, `/pipelines/${saved.name}/parts/${tryButton.dataset.part}`, { rows: ROWS_TO_TRY });
  trial.classList.toggle("outdated", !isSaved());
  await showPrice();
}

async function enable() {
  const { notes } = await call("POST", `/api/v1/pipelines/${saved.name}/enable`, { generation: saved.generation });
  unsaved.forget();
  leaveFor(`/pipelines/${saved.name}/runtime`, ["Enabled.", ...notes]);
}

function onClick(button, work) {
  async function attempt() {
    refusal.hidden = true;
    try {
      await work();
    } catch (error) {
      button.parentElement.after(refusal);
      Object.assign(refusal, { hidden: false, textContent: error.message });
      if (error.problems?.length) form.mark(error.problems);
    }
  }

  // The buttons that save share one guard, so that two saves cannot overlap.
  button.addEventListener("click", (event) => event.detail < 2 && once(button.parentElement, attempt));
}

onClick(tryButton, saveAndTry);
onClick(document.getElementById("skip"), saveAndPrice);
onClick(enableButton, enable);

for (const button of document.querySelectorAll("[data-insert]")) {
  button.addEventListener("click", () => {
    placeOf(form.places, ["transform", "prompt"]).editor.insert(`{{${button.dataset.insert}}}`);
  });
}
editor.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("edited", () => {
  remember();
  withdrawPrice();
  trial.classList.add("outdated");
});

form.draw();
if (kept) remember();
unsaved.warnBeforeLosing();
await Promise.all([checker.check(), form.names.fetch()]);
form.offerSuggestions();
