// The form and its results. Names, categories and classes are users' text, so they only ever become text nodes.

const SHOWN_CLASSES = 10;
const { manifest, features } = JSON.parse(document.getElementById("description").textContent);
const [form, status, results] = ["form", "status", "results"].map((id) => document.getElementById(id));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const cells = (...contents) => element("tr", {}, ...contents.map((content) => element("td", {}, content)));
const rounded = (number) => String(Number(number.toPrecision(6)));

function typed(tag, properties, parse) {
  const control = element(tag, properties);
  return { control, read: () => (control.value.trim() ? parse(control.value) : null) };
}

// For each kind of input, its control and the function that reads it. An empty control is NULL.
const CONTROLS = {
  number: (value) => typed("input", { type: "number", step: "any", value }, Number),
  time: (value) => typed("input", { type: "datetime-local", step: "any", value }, (text) => Date.parse(`${text}Z`) / 1000),
  text: (value) => typed("textarea", { rows: 3, value }, String),
  vector: (value) => typed("textarea", { value: value.join(", ") }, (text) => text.match(/[^\s,[\]{}]+/g)?.map(Number) ?? []),
  image() {
    const control = element("input", { type: "file", accept: "image/png,image/jpeg,image/webp,image/gif,image/bmp" });
    return { control, read: () => control.files[0] ?? null };
  },
  category(_, feature) {
    const values = [...feature.values.filter((value) => value !== null), ...(feature.allows_null ? [null] : [])];
    const options = [...values.map((value) => value ?? "(empty)"), "(another value)"].map((text) => element("option", {}, text));
    const control = element("select", {}, ...options);
    // The last option gives undefined, which equals no category.
    return { control, read: () => values[control.selectedIndex] };
  },
};

async function field(feature, position) {
  const kind = manifest.inputs[feature.column];
  const { control, read } = CONTROLS[kind](manifest.example.row[feature.column], feature);
  const numbersOf = await FEATURE_TYPES[feature.type](feature, position);
  control.setAttribute("aria-label", feature.column);
  document.getElementById("fields").append(element("label", {}, kind === "time" ? `${feature.column} (UTC)` : feature.column, control));
  return async () => {
    try {
      if (read() === null && !feature.allows_null) throw new Error("needs a value");
      const numbers = Array.from(await numbersOf(read()), Math.fround);
      if (!numbers.every(Number.isFinite)) throw new Error("is no finite number, or is too large");
      return numbers;
    } catch (error) {
      throw new Error(`${feature.column} ${error.message}`);
    }
  };
}

function result({ label, classes, has_probabilities: hasProbabilities }, position, outputs) {
  const predicted = Number(outputs[`prediction_${position}`].data[0]);
  const chances = hasProbabilities ? Array.from(outputs[`probabilities_${position}`].data, (value, n) => ({ name: classes[n], value })) : [];
  if (![predicted, ...chances.map(({ value }) => value)].every(Number.isFinite)) throw new Error("These values are too large for the model.");
  const likeliest = chances.sort((one, other) => other.value - one.value).slice(0, SHOWN_CLASSES);
  const rows = likeliest.map(({ name, value }) => cells(name, element("progress", { value }), `${(100 * value).toFixed(1)}%`));
  const shown = element("output", {}, classes.length ? classes[predicted] : rounded(predicted));
  return element("section", {}, element("h2", {}, label), shown, element("table", {}, ...rows));
}

async function predict(session, fields) {
  const parts = [];
  for (const numbers of fields) parts.push(await numbers());
  const row = parts.flat();
  const outputs = await session.run({ features: new ort.Tensor("float32", row, [1, row.length]) });
  results.replaceChildren(...manifest.outputs.map((output, position) => result(output, position, outputs)));
}

async function reporting(work) {
  try {
    await work();
    Object.assign(status, { className: "", textContent: "" });
  } catch (error) {
    Object.assign(status, { className: "failed", textContent: error.message ?? String(error) });
  }
}

document.title = document.getElementById("name").textContent = manifest.model;
document.getElementById("about").textContent = `Predicts ${manifest.outputs.map(({ label }) => label).join(", ")} by ${manifest.algorithm.replaceAll("_", " ")}.`;
document.querySelector("#metrics table").append(...Object.entries(manifest.metrics).map(([name, value]) => cells(name, rounded(value))));
document.getElementById("metrics").hidden = !Object.keys(manifest.metrics).length;

await reporting(async () => {
  await startRuntime();
  const session = await loadSession("model.onnx");
  const fields = [];
  for (const [position, feature] of features.entries()) fields.push(await field(feature, position));
  const button = form.querySelector("button");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    // A session takes one run at a time.
    button.disabled = true;
    results.replaceChildren();
    await reporting(() => predict(session, fields));
    button.disabled = false;
  });
  form.hidden = false;
});
