// Forms that act. Each acts once, however often it is submitted before the outcome is shown.
//
//   data-call="METHOD path"  sends the form's values to the API, and says data-done and the reply's notes
//   data-done, data-then     a message, and a page to go to; {name} stands for that member of the reply
//   data-unchanged           replaces data-done if the reply says that nothing has changed
//   data-confirm="question"  asks first
//   data-resets              empties the form afterwards, for a form in a drawer, which stays open
//   data-report="path"       posts the form's values, and shows the server's HTML in the form's data-result

import { call, toast } from "./api.js";
import { redraw, reloadParts } from "./dialogs.js";
import { showWhatApplies, valuesOf } from "./form-values.js";
import { load, refresh } from "./live.js";

const CARRIED_MESSAGES = "messages for the next page";
let isLeaving = false;

// Runs `work`, unless `control` is still busy with the last time or the page is being left.
export async function once(control, work) {
  if (control.ariaBusy === "true" || isLeaving) return;
  control.ariaBusy = "true";
  try {
    await work();
  } finally {
    control.ariaBusy = String(isLeaving);
  }
}

// Goes to another page, and shows the messages there.
export function leaveFor(address, messages = []) {
  sessionStorage.setItem(CARRIED_MESSAGES, JSON.stringify(messages));
  // With unsaved changes the browser asks, and the user may stay.
  isLeaving = !("unsaved" in document.body.dataset);
  location.assign(address);
}

function filled(text, reply, format) {
  return text.replace(/\{(\w+)\}/g, (_, name) => format(reply[name]));
}

function messagesOf(form, reply) {
  const { done = "", unchanged = done } = form.dataset;
  const outcome = filled(reply.changed === false ? unchanged : done, reply, (value) => value?.toLocaleString("en"));
  return [outcome, ...(reply.notes ?? [])].filter(Boolean);
}

function showProblem(form, message) {
  const problem = form.querySelector(":scope > .problem");
  if (problem && form.checkVisibility()) Object.assign(problem, { hidden: !message, textContent: message });
  else if (message) toast(message, "bad");
}

async function send(form) {
  const [method, path] = form.dataset.call.split(" ");
  const dialog = form.closest("dialog");
  let reply;
  try {
    reply = await call(method, path, method === "DELETE" ? undefined : valuesOf(form));
  } catch (error) {
    showProblem(error.code === "outdated" ? await redraw(form) : form, error.message);
    return;
  }
  showProblem(form, "");
  if (path === "/sign-out") sessionStorage.clear();
  if (form.dataset.then) return leaveFor(filled(form.dataset.then, reply, encodeURIComponent), messagesOf(form, reply));
  if ("resets" in form.dataset) {
    form.reset();
    showWhatApplies(form);
  }
  if (dialog?.matches(".drawer")) reloadParts(dialog);
  else if (form.isConnected) dialog?.close();
  for (const message of messagesOf(form, reply)) toast(message);
  await refresh();
}

async function report(form) {
  await load(form.querySelector("[data-result]"), form.dataset.report, valuesOf(form));
  await refresh();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-call], [data-report]")) return;
  event.preventDefault();
  once(form, async () => {
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    await (form.dataset.call ? send(form) : report(form));
  });
});

// The second click of a double click may come after the first has been answered, or land in the dialog that it opened.
document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    if (event.detail < 2 || !(button?.form && button.type === "submit")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

// The Back button can restore a page as it was left.
addEventListener("pageshow", (event) => event.persisted && location.reload());

for (const message of JSON.parse(sessionStorage.getItem(CARRIED_MESSAGES)) ?? []) toast(message);
sessionStorage.removeItem(CARRIED_MESSAGES);
