// The drawer that explains one row, and in which a reviewer corrects it.
//
// Any button with data-row="KEY" opens it. After a change, the drawer sends the event "row-changed".

import { call } from "../api.js";
import { load } from "../live.js";

const SECONDS_BETWEEN_LOOKS = 1.5;

export const drawer = document.getElementById("row");
const message = document.getElementById("row-message");

// The rows that Next and Previous go through. They are fixed on opening, so that a corrected row keeps its place.
let keys = [];
// The output that the keyboard acts on. It stays the same from row to row.
let activeColumn = null;
let lastAction = Promise.resolve();

const body = () => document.getElementById("row-body");
const activeOutput = () => body().querySelector(".output.active");
const outputs = () => [...body().querySelectorAll("[data-column]")];
const isBeingEdited = () => [...body().querySelectorAll("[data-output]")].some(isEdited);
const isEdited = (field) => field.value !== field.defaultValue;

export const shownKey = () => body().dataset.key;
export const isTyping = (event) => event.target.matches("input, textarea, select");
export const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;

function say(text, isProblem = false) {
  message.textContent = text;
  message.className = isProblem ? "problem" : "muted";
}

// Keys can be pressed faster than the server answers. Each action waits for the one before, so it meets the right row.
function inTurn(action) {
  lastAction = lastAction.then(action).catch((error) => say(error.message, true));
}

// Like inTurn, but refuses the action if an earlier one has moved the drawer to another row.
function inTurnOnShownRow(action) {
  const key = shownKey();
  inTurn(() => {
    if (shownKey() !== key) throw new Error("Your last change was for the row before, and has not been saved.");
    return action();
  });
}

function activate(output) {
  for (const each of outputs()) each.classList.toggle("active", each === output);
  activeColumn = output?.dataset.column ?? activeColumn;
}

// Saving one output must not lose what has been typed into another, nor the place in a long text.
function carryOver(old, fresh, savedColumns) {
  const fields = [...fresh.querySelectorAll("[data-output]")];
  for (const field of old.querySelectorAll("[data-output]")) {
    const { output } = field.dataset;
    const successor = fields.find((each) => each.dataset.output === output);
    if (successor && isEdited(field) && !savedColumns.includes(output)) successor.value = field.value;
  }
  const details = fresh.querySelectorAll("details");
  old.querySelectorAll("details").forEach((each, n) => details[n]?.toggleAttribute("open", each.open));
}

async function show(key, { members, savedColumns = [] } = {}) {
  const old = body();
  const isSameRow = key === old.dataset.key;
  const fresh = old.cloneNode(false);
  fresh.dataset.key = key;
  fresh.dataset.members = members ?? (isSameRow ? old.dataset.members : "");
  const query = new URLSearchParams({ key });
  if (fresh.dataset.members) query.set("members", fresh.dataset.members);
  await load(fresh, `${drawer.dataset.rowPart}?${query}`);

  const scrolled = isSameRow ? old.querySelector(".row-inputs")?.scrollTop : 0;
  if (isSameRow) carryOver(old, fresh, savedColumns);
  old.replaceWith(fresh);
  fresh.querySelector(".row-inputs")?.scrollTo(0, scrolled ?? 0);
  const remembered = outputs().find((output) => output.dataset.column === activeColumn);
  const withLabels = outputs().find((output) => output.querySelector(".label-buttons"));
  activate(remembered ?? withLabels ?? outputs()[0]);
  if (drawer.open) fresh.focus({ preventScroll: true });
}

export function openRow(key) {
  const listed = [...document.querySelectorAll("[data-row]")].map((button) => button.dataset.row);
  keys = listed.includes(key) ? [...new Set(listed)] : [key];
  body().replaceChildren();
  delete body().dataset.key;
  say("");
  drawer.showModal();
  inTurn(() => show(key));
}

async function step(by) {
  const key = keys[keys.indexOf(shownKey()) + by];
  if (isBeingEdited()) return say("Save what you have typed first, or close the row.", true);
  if (key === undefined) return say(`This is the ${by > 0 ? "last" : "first"} row of the page.`);
  say("");
  await show(key);
}

async function change(path, fields, done, savedColumns = []) {
  const key = shownKey();
  await call("POST", `${drawer.dataset.api}/${path}`, { key, ...fields });
  await show(key, { savedColumns });
  say(done);
  drawer.dispatchEvent(new Event("row-changed"));
}

function correct(values) {
  const columns = Object.keys(values);
  return change("corrections", { values }, `Saved ${columns.join(", ")}.`, columns);
}

function valuesIn(form) {
  const fields = [...form.querySelectorAll("[data-output]")];
  const given = "skipEmpty" in form.dataset ? fields.filter((field) => field.value) : fields;
  return Object.fromEntries(given.map((field) => [field.dataset.output, field.value]));
}

async function press(button) {
  if (!button) return;
  const { set, value, clear, members } = button.dataset;
  if (set) await correct({ [set]: JSON.parse(value) });
  if (clear) await change("corrections/clear", { columns: [clear] }, `Cleared the correction of ${clear}.`, [clear]);
  if (members) await show(shownKey(), { members });
  if ("redo" in button.dataset) await change("redo", { timeout: 0 }, "The row is queued.");
}

function activateNextOutput() {
  const all = outputs();
  activate(all[(all.indexOf(activeOutput()) + 1) % all.length]);
}

function editActiveOutput() {
  activeOutput()?.querySelector("[data-output], [data-set]")?.focus();
}

function actionFor(key) {
  const command = {
    j: () => step(1),
    k: () => step(-1),
    o: activateNextOutput,
    e: editActiveOutput,
    u: () => press(activeOutput()?.querySelector("[data-clear]")),
  }[key];
  if (command || !/^[1-9a-z]$/.test(key)) return command;
  return () => press(activeOutput()?.querySelector(`[aria-keyshortcuts="${key}"]`));
}

document.addEventListener("keydown", (event) => {
  if (!drawer.open) return;
  if (event.key === "Enter" && hasModifier(event)) event.target.form?.requestSubmit();
  const action = actionFor(event.key);
  if (!action || event.repeat || isTyping(event) || hasModifier(event)) return;
  event.preventDefault();
  inTurn(action);
});

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-row]");
  if (opener) openRow(opener.dataset.row);
});

drawer.addEventListener("click", ({ target, detail: clicks }) => {
  const by = target.closest("[data-step]")?.dataset.step;
  if (by) inTurn(() => step(Number(by)));
  const button = target.closest("[data-set], [data-clear], [data-redo], button[data-members]");
  if (button && clicks < 2) inTurnOnShownRow(() => press(button));
});

drawer.addEventListener("focusin", ({ target }) => {
  const output = target.closest("[data-column]");
  if (output) activate(output);
});

drawer.addEventListener("submit", (event) => {
  const values = valuesIn(event.target);
  event.preventDefault();
  inTurnOnShownRow(() => correct(values));
});

// A row that waits for its result is drawn again until it has one, but not while the reviewer is using its controls.
async function lookAgain() {
  const isIdle = [body(), drawer].includes(document.activeElement) && getSelection().isCollapsed;
  if (!drawer.open || !isIdle || !body().querySelector("[data-waiting]")) return;
  await show(shownKey());
  if (body().querySelector("[data-waiting]")) return;
  say("");
  drawer.dispatchEvent(new Event("row-changed"));
}

function keepLooking() {
  inTurn(lookAgain);
  lastAction.then(() => setTimeout(keepLooking, SECONDS_BETWEEN_LOOKS * 1000));
}

keepLooking();
