// The Search tab. A search can cost a call, so it runs once, and not again with each refresh of the page.

import { load } from "../live.js";
import "./row_drawer.js";

const form = document.getElementById("search-form");
const matches = document.getElementById("matches");

function search() {
  const fields = Object.fromEntries(new FormData(form));
  history.replaceState(null, "", `?${new URLSearchParams(fields)}`);
  load(matches, matches.dataset.address, fields);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
});

if ("atOnce" in matches.dataset) search();
