// Below the editor of a SQL pipeline: the preview of what is typed, and the dry run of what is saved.

import { leaveFor, once } from "../actions.js";
import { call, toast } from "../api.js";
import { load } from "../live.js";
import { currentDraft } from "./properties.js";

const outline = document.getElementById("outline");
const samples = document.getElementById("samples");
// The inputs are gone while the SQL cannot be parsed, so what was typed in them is kept here.
const typed = {};

const inputs = () => [...outline.querySelectorAll("[data-value]")];

function runValues() {
  const filled = inputs().filter((input) => input.value);
  return Object.fromEntries(filled.map((input) => [input.dataset.value, input.value]));
}

async function preview() {
  const only = JSON.stringify(outline.querySelector("[data-only]").value || null);
  const body = `{"written": ${currentDraft()}, "values": ${JSON.stringify(runValues())}, "only": ${only}}`;
  await load(samples, samples.dataset.source, body);
  samples.scrollIntoView({ block: "nearest" });
}

async function dryRun() {
  if ("unsaved" in document.body.dataset) return toast("Save or discard your changes first.", "bad");
  try {
    const run = await call("POST", samples.dataset.run, { dry_run: true, values: runValues() });
    leaveFor(`/runs/${run.id}`);
  } catch (error) {
    toast(error.message, "bad");
  }
}

outline.addEventListener("input", ({ target }) => {
  if (target.dataset.value) typed[target.dataset.value] = target.value;
});
outline.addEventListener("swapped", () => {
  for (const input of inputs()) input.value = typed[input.dataset.value] ?? "";
});
outline.addEventListener("keydown", (event) => {
  // Enter would otherwise save the declaration.
  if (event.key !== "Enter" || !event.target.dataset.value) return;
  event.preventDefault();
  preview();
});
outline.addEventListener("click", ({ target }) => {
  if ("preview" in target.dataset) preview();
  if ("dryRun" in target.dataset) once(target, dryRun);
});
