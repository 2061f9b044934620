// What every page has: dialogs, forms that call the API, and the theme.
//
//   data-open="id"      opens that dialog, and loads its parts, with data-query if the button has one
//   data-load="path"    loads a part; it reloads when its form changes (unless data-once), and on a timer if data-again
//   data-call="M path"  a form that sends its values and data-body; then it says data-done, or goes to data-then
//   data-if="name a b"  is part of its form only while that control has one of those values

import { call, toast } from "./api.js";
import { load, refresh } from "./live.js";

function values(form) {
  const found = {};
  for (const control of form.querySelectorAll("[name]:enabled")) {
    if (control.type === "checkbox" ? !control.checked : !control.value) continue;
    const value = { checkbox: true, number: control.valueAsNumber }[control.type] ?? control.value;
    const [name, member] = control.name.split(".");
    found[name] = member ? { ...found[name], [member]: value } : value;
  }
  return found;
}

function showWhatApplies(form) {
  for (const part of form.querySelectorAll("[data-if]")) {
    const [name, ...wanted] = part.dataset.if.split(" ");
    const applies = wanted.includes(form.querySelector(`[name=${name}], [data-name=${name}]`).value);
    part.hidden = !applies || "unseen" in part.dataset;
    for (const control of [part, ...part.querySelectorAll("input")]) control.disabled = !applies;
  }
}

function loadPart(part, query) {
  const form = "once" in part.dataset ? null : part.closest("form");
  if (form && !form.checkValidity()) return;
  query ??= form && new URLSearchParams(values(form));
  load(part, part.dataset.load + (query ? `?${query}` : ""));
}

const filled = (text, reply) => text.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(reply[name]));

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { open, query, copy } = button.dataset;
  if ("close" in button.dataset) button.closest("dialog").close();
  if (copy) navigator.clipboard.writeText(document.getElementById(copy).textContent).then(() => toast("Copied."));
  if (button.id === "theme") switchTheme();
  if (!open) return;
  if ("ifSaved" in button.dataset && "unsaved" in document.body.dataset) return toast("Save or discard your changes first.", "bad");
  const dialog = document.getElementById(open);
  dialog.querySelectorAll("form").forEach(showWhatApplies);
  dialog.querySelectorAll("form > .problem").forEach((problem) => (problem.hidden = true));
  dialog.querySelectorAll("[data-load]").forEach((part) => loadPart(part, query));
  dialog.showModal();
});

document.addEventListener("change", ({ target }) => {
  if (!target.form?.dataset.call) return;
  showWhatApplies(target.form);
  target.form.querySelectorAll("[data-load]:not([data-once])").forEach((part) => loadPart(part));
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const { call: address, body, done, then, confirm: question } = form.dataset;
  if (!address) return;
  event.preventDefault();
  if (form.ariaBusy === "true" || (question && !confirm(question))) return;
  const [method, path] = address.split(" ");
  const problem = form.querySelector(":scope > .problem");
  form.ariaBusy = "true";
  try {
    const reply = await call(method, path, method === "DELETE" ? undefined : { ...JSON.parse(body ?? "{}"), ...values(form) });
    if (path === "/sign-out") sessionStorage.clear();
    if (then) return location.assign(filled(then, reply));
    if (problem) problem.hidden = true;
    if (!("stays" in form.dataset)) form.closest("dialog:not(.drawer)")?.close();
    for (const line of [filled(done, reply), ...(reply.notes ?? [])]) toast(line);
    await refresh();
  } catch (error) {
    if (problem) Object.assign(problem, { hidden: false, textContent: error.message });
    else toast(error.message, "bad");
  } finally {
    form.ariaBusy = "false";
  }
});

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  document.cookie = `rowmill_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
}
