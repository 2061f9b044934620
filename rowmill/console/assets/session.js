// The session's CSRF token, and signing in again without leaving the page.

const tokenTag = document.querySelector("meta[name=csrf-token]");
const dialog = document.getElementById("sign-in-again");

export const csrfToken = () => tokenTag.content;

// The server sends a visitor who asks for a page to the sign-in form, and answers anything else with 401.
export function isSignedOut(response) {
  return response.status === 401 || (response.redirected && new URL(response.url).pathname === "/sign-in");
}

// Signing in in another tab replaces the cookie, and with it the token. Returns whether the token has changed.
export async function renewCsrfToken() {
  const response = await fetch("/session");
  if (!response.ok || isSignedOut(response)) return false;
  const before = tokenTag.content;
  tokenTag.content = (await response.json()).csrf;
  return tokenTag.content !== before;
}

// Asks for a token. Resolves to whether the user has signed in.
export function signInAgain() {
  if (!dialog.open) {
    dialog.returnValue = "";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "signed in"), { once: true });
  });
}

async function signIn(event) {
  event.preventDefault();
  const form = event.target;
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch("/sign-in?next=/session", { method: "POST", body }).catch(() => null);
  if (response?.ok) {
    tokenTag.content = (await response.json()).csrf;
    dialog.close("signed in");
    return;
  }
  const problem = form.querySelector(".problem");
  problem.textContent = response?.status === 401 ? "This token is unknown or revoked." : "Rowmill cannot be reached.";
  problem.hidden = false;
}

dialog?.addEventListener("submit", signIn);
