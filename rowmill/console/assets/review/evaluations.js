// The form that starts an evaluation. It shows the price first, and runs only what was priced.

import { call } from "../api.js";
import { load, refresh } from "../live.js";
import "./row_drawer.js";

const form = document.getElementById("new-evaluation");
const furtherVariants = document.getElementById("further-variants");
const price = document.getElementById("evaluation-price");
const problem = document.getElementById("evaluation-problem");
const progress = document.getElementById("evaluation-progress");
const button = document.getElementById("evaluate");
const result = document.getElementById("evaluation-result");

// The request whose price is shown, until the form changes.
let priced = null;
let edits = 0;

function setPriced(request) {
  priced = request;
  price.hidden = !request;
  button.textContent = request ? "Start evaluation" : "See the price";
}

function noteEdit() {
  edits += 1;
  setPriced(null);
}

function filledIn(parent, attribute) {
  const fields = [...parent.querySelectorAll(`[data-${attribute}]`)].filter((field) => field.value.trim());
  return Object.fromEntries(fields.map((field) => [field.dataset[attribute], field.value]));
}

// Each further variant is the working version, with another model or prompt.
async function furtherDeclarations() {
  const declaration = await call("GET", form.dataset.api);
  delete declaration.generation;
  const declarations = {};
  for (const [position, fields] of [...furtherVariants.children].entries()) {
    const transform = { ...declaration.transform, ...filledIn(fields, "field") };
    declarations[`variant ${position + 1}`] = { ...declaration, transform };
  }
  return declarations;
}

async function requestFromForm() {
  const path = `${form.dataset.api}/evaluations`;
  const body = {
    truth: filledIn(form, "truth"),
    rows: form.elements.rows.valueAsNumber,
    seed: form.elements.seed.valueAsNumber,
  };
  if (!furtherVariants.children.length) return { path, body };
  return { path: `${path}/against`, body: { ...body, against: await furtherDeclarations() } };
}

async function showPrice() {
  const editsBefore = edits;
  progress.textContent = "Drawing the sample…";
  const request = await requestFromForm();
  const estimate = await call("POST", request.path, { ...request.body, dry_run: true });
  await load(price, form.dataset.resultPart, { result: estimate, is_price: true });
  if (edits === editsBefore) setPriced(request);
}

async function evaluate({ path, body }) {
  setPriced(null);
  progress.textContent = "Evaluating, which can take some minutes…";
  const evaluation = await call("POST", path, body);
  await load(result, form.dataset.resultPart, { result: evaluation, is_price: false });
  form.closest("details").open = false;
  result.focus();
  await refresh();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  button.disabled = true;
  problem.hidden = true;
  try {
    await (priced ? evaluate(priced) : showPrice());
  } catch (error) {
    problem.textContent = error.message;
    problem.hidden = false;
  } finally {
    button.disabled = false;
    progress.textContent = "";
  }
});

// The second click of a double click must not accept a price that nobody has read.
button.addEventListener("click", (event) => {
  if (event.detail > 1) event.preventDefault();
});

form.addEventListener("input", noteEdit);

form.addEventListener("click", ({ target }) => {
  if (target.id === "add-variant") {
    furtherVariants.append(document.getElementById("variant-fields").content.cloneNode(true));
    noteEdit();
  } else if ("removeVariant" in target.dataset) {
    target.closest(".further-variant").remove();
    noteEdit();
  }
});
