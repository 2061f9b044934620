// What every page has: dialogs, forms that act, live refresh, the theme, and buttons that copy (data-copy="id").

import "./actions.js";
import { toast } from "./api.js";

function switchTheme() {
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
  root.dataset.theme = isDark ? "light" : "dark";
  document.cookie = `rowmill_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
}

async function copy(id) {
  const source = document.getElementById(id);
  // Browsers offer the clipboard only over HTTPS and on the local machine.
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(source.textContent);
    toast("Copied.");
  } else {
    getSelection().selectAllChildren(source);
    toast("The text is selected. Copy it with the keyboard.");
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.copy) copy(button.dataset.copy);
  if (button?.id === "theme") switchTheme();
});
