// The last preview is kept for as long as the browser's tab is, or until signing out.

import { load } from "./live.js";

const holder = document.getElementById("preview");
const button = document.getElementById("run-preview");
const { source, generation } = holder.dataset;

function note(last) {
  button.textContent = "Run again";
  document.getElementById("outdated").hidden = last.generation === generation;
}

const last = JSON.parse(sessionStorage.getItem(source));
if (last) {
  holder.innerHTML = last.html;
  note(last);
}
button.addEventListener("click", async () => {
  await load(holder, source);
  const fresh = { generation, html: holder.innerHTML };
  note(fresh);
  sessionStorage.setItem(source, JSON.stringify(fresh));
});
