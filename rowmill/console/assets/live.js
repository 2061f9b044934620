// Keeps a page current, and says so when it cannot. Only HTML that the server has escaped enters the document.
//
//   id and data-live    is refreshed from the page's own address
//   data-live="path"    the same, but from that cheaper address when nothing else needs the page's own
//   data-again          a loaded part of an open dialog that is refreshed too
//   data-underway       while the page has one, it is refreshed more often
//   data-key="..."      names the thing that a row shows, so that the focus follows it when rows come and go
//
// A part gets the event "swapped" whenever it has been drawn.

import { element, errorOf, request } from "./api.js";
import { patch } from "./patching.js";
import { isSignedOut, signInAgain } from "./session.js";

const PAUSE_MS = 3000;
const UNDERWAY_PAUSE_MS = 700;
const LATE_MS = 5000;
const GIVE_UP_MS = 60000;

const notice = document.getElementById("not-live");
const newestRequest = new WeakMap();
let currentAt = new Date();
let clickEnded = Promise.resolve();

const isHtml = (response) => response.headers.get("content-type")?.startsWith("text/html");

// Returns a function that tells whether no later request has been made for `holder`.
function startRequest(holder) {
  const ticket = {};
  newestRequest.set(holder, ticket);
  return () => newestRequest.get(holder) === ticket;
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

function draw(holder, fresh) {
  const focused = document.activeElement;
  patch(holder, fresh);
  holder.dispatchEvent(new Event("swapped", { bubbles: true }));
  // An element loses the focus when it is moved among its siblings.
  if (document.activeElement === document.body) focused?.focus({ preventScroll: true });
}

// Fills `holder` from `address`, by POST if there is a `body`. Resolves to whether that succeeded.
export async function load(holder, address, body) {
  const isNewest = startRequest(holder);
  holder.ariaBusy = "true";
  let fresh;
  let succeeded = false;
  try {
    const response = await request(body ? "POST" : "GET", address, body);
    if (!isHtml(response)) throw await errorOf(response);
    fresh = parse(await response.text());
    succeeded = response.ok;
  } catch (error) {
    fresh = element("div", {}, element("p", { className: "problem", role: "alert" }, error.message));
  }
  await clickEnded;
  if (!isNewest()) return false;
  if (holder.dataset.loaded !== address) holder.replaceChildren();
  holder.dataset.loaded = address;
  holder.ariaBusy = "false";
  draw(holder, fresh);
  return succeeded;
}

// Empties a part, and ignores the answers that are still on their way to it.
export function unload(holder) {
  startRequest(holder);
  holder.replaceChildren();
  holder.ariaBusy = "false";
  delete holder.dataset.loaded;
}

class NotLive extends Error {
  // `cause` is "signed-out", "gone" or "failed".
  constructor(cause, message) {
    super(message, { cause });
  }
}

function showNotLive(error) {
  const why = error instanceof NotLive ? error : new NotLive("failed", "Rowmill does not answer.");
  const text = `${why.message} This is how things stood at ${currentAt.toISOString().slice(11, 19)} UTC.`;
  const reason = notice.querySelector("span");
  // A screen reader would repeat an alert that is written again.
  if (reason.textContent !== text) reason.textContent = text;
  document.body.dataset.notLive = why.cause;
  notice.hidden = false;
}

function showLive() {
  currentAt = new Date();
  delete document.body.dataset.notLive;
  notice.hidden = true;
}

// Unlike `request`, this never opens the sign-in dialog, since the user has not asked for anything.
async function fetchQuietly(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (isSignedOut(response)) throw new NotLive("signed-out", "Your session has ended.");
  if (!isHtml(response)) throw new NotLive("failed", (await errorOf(response)).message);
  return { status: response.status, fresh: parse(await response.text()) };
}

async function fetchPage(address) {
  const { status, fresh } = await fetchQuietly(address);
  const failure = fresh.querySelector("[data-failure]")?.textContent;
  const subjectOf = (root) => root.querySelector("[data-subject]")?.dataset.subject;
  if (status === 404 && subjectOf(document)) throw new NotLive("gone", "What this page shows has been deleted.");
  if (status >= 400) throw new NotLive("failed", `Rowmill says: ${failure}.`);
  if (subjectOf(fresh) !== subjectOf(document)) {
    throw new NotLive("gone", "What this page shows has been deleted, and its name is in use again. Reload the page.");
  }
  return fresh;
}

async function refreshPart(part) {
  if (part.ariaBusy === "true") return;
  const isNewest = startRequest(part);
  const { fresh } = await fetchQuietly(part.dataset.loaded);
  await clickEnded;
  if (isNewest()) draw(part, fresh);
}

async function refreshPage(holders) {
  const isNewest = startRequest(document);
  const sources = new Set(holders.map((holder) => holder.dataset.live));
  const fresh = await fetchPage((sources.size === 1 && [...sources][0]) || location.href);
  await clickEnded;
  if (!isNewest()) return;
  for (const holder of holders) {
    const copy = fresh.getElementById(holder.id);
    if (copy) draw(holder, copy);
  }
}

export async function refresh() {
  const holders = [...document.querySelectorAll("[data-live]")];
  if (!holders.length) return;
  const parts = [...document.querySelectorAll("dialog[open] [data-again][data-loaded]")];
  const late = setTimeout(showNotLive, LATE_MS);
  try {
    await Promise.all([refreshPage(holders), ...parts.map(refreshPart)]);
    showLive();
  } catch (error) {
    showNotLive(error);
  } finally {
    clearTimeout(late);
  }
}

// Nothing is drawn between the press and the release of a click, because what is under the pointer could move away.
function holdDrawingDuringClick(event) {
  if (event.button !== 0 || event.target.closest("select")) return;
  const listeners = new AbortController();
  clickEnded = new Promise((resolve) => {
    function release() {
      listeners.abort();
      setTimeout(resolve);
    }
    for (const type of ["pointerup", "pointercancel", "contextmenu", "keydown"]) {
      addEventListener(type, release, { signal: listeners.signal, capture: true });
    }
  });
}

async function refreshForever() {
  for (;;) {
    const pause = document.querySelector("[data-underway]") ? UNDERWAY_PAUSE_MS : PAUSE_MS;
    await new Promise((resume) => setTimeout(resume, pause));
    if (!document.hidden) await refresh();
  }
}

addEventListener("pointerdown", holdDrawingDuringClick, { capture: true });
document.addEventListener("visibilitychange", () => document.hidden || refresh());
notice.querySelector("button").addEventListener("click", () => signInAgain().then(refresh));
refreshForever();
