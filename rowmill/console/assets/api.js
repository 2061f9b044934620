// Requests to the server under the session's cookie, and short messages about their outcome.

import { csrfToken, isSignedOut, renewCsrfToken, signInAgain } from "./session.js";

const TOAST_MS = 5000;
const BAD_TOAST_MS = 12000;
const toasts = document.getElementById("toasts");
const pageHeaders = {};

// Has the server refuse this page's requests if they would reach a later pipeline of the same name.
export function bindToPipeline({ name, createdAt }) {
  pageHeaders["x-shown-pipeline"] = `${name} ${createdAt}`;
}

export function unbindFromPipeline() {
  delete pageHeaders["x-shown-pipeline"];
}

const failure = (code, message) => Object.assign(new Error(message), { code, problems: [] });

// Returns the response. If the session has ended, it has the user sign in, and sends the request again.
export async function request(method, path, body, headers = {}) {
  async function send() {
    try {
      return await fetch(path, {
        method,
        headers: { "x-csrf-token": csrfToken(), "content-type": "application/json", ...pageHeaders, ...headers },
        body: typeof body === "object" ? JSON.stringify(body) : body,
      });
    } catch {
      throw failure("unavailable", "Rowmill cannot be reached.");
    }
  }

  const response = await send();
  if (isSignedOut(response)) {
    if (await signInAgain()) return send();
    throw failure("unauthenticated", "Your session has ended. Try again, and sign in when asked.");
  }
  if (response.status === 403 && method !== "GET" && (await renewCsrfToken())) return send();
  return response;
}

// Returns the Error that a failed response describes, with the API's `code` and `problems`.
export async function errorOf(response) {
  const reply = await response.json().catch(() => null);
  if (reply?.error) return Object.assign(new Error(reply.error.message), reply.error);
  return failure("unavailable", `Rowmill cannot be reached (HTTP ${response.status}).`);
}

// Calls the API, and returns its reply or throws its error. A `body` that is a string is sent as it is.
export async function call(method, path, body, headers) {
  const response = await request(method, path, body, headers);
  if (!response.ok) throw await errorOf(response);
  return response.json();
}

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// An open dialog covers the rest of the page and hides it from screen readers, so the messages move into it.
function keepToastsOnTop() {
  const top = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
  if (toasts.parentNode !== top) top.append(toasts);
}

export function toast(text, look = "") {
  const note = element("p", { className: `card ${look}` }, text);
  keepToastsOnTop();
  toasts.append(note);
  setTimeout(() => note.remove(), look ? BAD_TOAST_MS : TOAST_MS);
}

document.addEventListener("close", keepToastsOnTop, { capture: true });

const shownPipeline = document.querySelector("[data-created-at]");
if (shownPipeline) bindToPipeline(shownPipeline.dataset);
