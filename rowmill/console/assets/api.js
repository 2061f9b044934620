// Calls of the API, under the session's cookie.

export const csrf = document.querySelector("meta[name=csrf-token]").content;

export async function call(method, path, body, headers = {}) {
  const response = await fetch(path, {
    method,
    headers: { "x-csrf-token": csrf, ...headers },
    body: typeof body === "object" ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new Error("Rowmill cannot be reached.");
  });
  if (response.status === 401) location.assign("/sign-in");
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error.message), reply.error);
  return reply;
}

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function toast(text, look = "") {
  const note = element("p", { className: `card ${look}` }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), look ? 12000 : 5000);
}
