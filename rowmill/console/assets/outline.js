// Below the editor of a SQL pipeline or a job: the problems and the graph of what is typed, and its preview.

import { call, toast } from "./api.js";
import { load } from "./live.js";

const PAUSE_MS = 400;
const editor = document.getElementById("editor");
const outline = document.getElementById("outline");
const samples = document.getElementById("samples");
const typed = {};
let written = JSON.parse(editor.dataset.declaration);
let timer;
delete written.generation;

const inputs = () => [...outline.querySelectorAll("[data-value]")];
const values = () => Object.fromEntries(inputs().filter((each) => each.value).map((each) => [each.dataset.value, each.value]));

function check() {
  clearTimeout(timer);
  timer = setTimeout(() => load(outline, "/parts/outline", { written }), PAUSE_MS);
}

async function dryRun() {
  if ("unsaved" in document.body.dataset) throw new Error("Save or discard your changes first.");
  const run = await call("POST", `${editor.dataset.api}/run`, { dry_run: true, values: values() });
  location.assign(`/runs/${run.id}`);
}

editor.addEventListener("edited", ({ detail }) => ((written = detail), check()));
outline.addEventListener("input", () => Object.assign(typed, values()));
outline.addEventListener("swapped", () => inputs().forEach((each) => (each.value = typed[each.dataset.value] ?? "")));
outline.addEventListener("click", async ({ target }) => {
  if ("dryRun" in target.dataset) dryRun().catch((error) => toast(error.message, "bad"));
  if (!("preview" in target.dataset)) return;
  await load(samples, samples.dataset.source, { written, values: values(), only: outline.querySelector("[data-only]").value || null });
  samples.scrollIntoView({ block: "nearest" });
});
check();
