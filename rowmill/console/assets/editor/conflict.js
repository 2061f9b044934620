// The notice that the pipeline has been saved or deleted by someone else during an edit.

import { errorOf, request } from "../api.js";
import { load } from "../live.js";
import { parse } from "./documents.js";

const notice = document.getElementById("conflict");
const deletion = document.getElementById("deleted");

// Splits what the API's `show` returns.
export function versionFrom(text) {
  const declaration = parse(text);
  const generation = Number(declaration.get("generation"));
  declaration.delete("generation");
  return { generation, declaration };
}

// Returns null if the pipeline has been deleted.
export async function fetchWorkingVersion(api) {
  const response = await request("GET", api);
  if (response.status === 404) return null;
  if (!response.ok) throw await errorOf(response);
  return versionFrom(await response.text());
}

export async function showChanges(since, until) {
  const changes = notice.querySelector("[data-changes]");
  await load(changes, `${changes.dataset.changes}?${new URLSearchParams({ since, until })}`);
  notice.hidden = false;
}

export function showClashes(paths) {
  const note = notice.querySelector(".clashes");
  note.hidden = paths.length === 0;
  note.querySelector("code").textContent = paths.join(", ");
}

export function showDeletion() {
  notice.hidden = true;
  deletion.hidden = false;
}

export function hideConflict() {
  notice.hidden = true;
  deletion.hidden = true;
}

export const isShown = () => !(notice.hidden && deletion.hidden);

export function focusConflict() {
  (notice.hidden ? deletion : notice).focus();
}
