// Keeps a page current. Only HTML that the server has escaped is ever put into the document.

import { csrf } from "./api.js";

const SECONDS = 3;
const FOCUSABLE = "a, button, input, select, [tabindex]";
const drawn = new WeakMap();
const newest = new WeakMap();

function swap(holder, html) {
  if (drawn.get(holder) === html) return;
  const selection = getSelection();
  if (drawn.has(holder) && !selection.isCollapsed && holder.contains(selection.anchorNode)) return;
  const focused = [...holder.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolls = [...holder.querySelectorAll(".scroll, .canvas")].map((each) => each.scrollLeft);
  holder.innerHTML = html;
  drawn.set(holder, html);
  holder.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
  holder.querySelectorAll(".scroll, .canvas").forEach((each, n) => (each.scrollLeft = scrolls[n] ?? 0));
  holder.dispatchEvent(new Event("swapped"));
}

async function html(address, body) {
  const headers = { "x-csrf-token": csrf, "content-type": "application/json" };
  const response = await fetch(address, body && { method: "POST", headers, body: JSON.stringify(body) });
  if (response.redirected) location.assign(response.url);
  return response.headers.get("content-type").startsWith("text/html") ? response.text() : Promise.reject(response);
}

export async function load(holder, address, body) {
  const ticket = {};
  newest.set(holder, ticket);
  holder.dataset.loaded = address;
  holder.ariaBusy = "true";
  const text = await html(address, body).catch(() => '<p class="problem">Rowmill cannot be reached.</p>');
  if (newest.get(holder) !== ticket) return;
  holder.ariaBusy = "false";
  swap(holder, text);
}

export async function refresh() {
  const holders = document.querySelectorAll("[data-live]");
  if (!holders.length) return;
  for (const holder of document.querySelectorAll("dialog[open] [data-again]")) {
    html(holder.dataset.loaded).then((text) => swap(holder, text), () => {});
  }
  const ticket = {};
  newest.set(document, ticket);
  const text = await html(location.href).catch(() => null);
  document.body.classList.toggle("offline", text === null);
  if (newest.get(document) !== ticket) return;
  const fresh = new DOMParser().parseFromString(text ?? "", "text/html");
  for (const holder of holders) {
    const part = fresh.getElementById(holder.id);
    if (part) swap(holder, part.innerHTML);
  }
}

for (const holder of document.querySelectorAll("[data-live]")) drawn.set(holder, holder.innerHTML);
(async () => {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, document.querySelector("[data-underway]") ? 700 : SECONDS * 1000));
    if (!document.hidden) await refresh();
  }
})();
