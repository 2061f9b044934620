// The values of a dialog's form, as the API takes them.
//
//   name="a.b"          is the member b of the argument a
//   data-body="{...}"   on the form, or on an option of a select: fixed arguments
//   data-if="name a b"  is part of its form only while that control has one of those values

function valueOf(control) {
  if (control.type === "checkbox") return control.checked || undefined;
  if (!control.value || (control.type === "radio" && !control.checked)) return undefined;
  if (control.type === "number") return control.valueAsNumber;
  return control.value;
}

export function valuesOf(form) {
  const values = {};
  for (const holder of [form, ...form.querySelectorAll("select:enabled option:checked")]) {
    Object.assign(values, JSON.parse(holder.dataset.body ?? "{}"));
  }
  for (const control of form.querySelectorAll("[name]:enabled")) {
    const value = valueOf(control);
    if (value === undefined) continue;
    const [name, ...member] = control.name.split(".");
    values[name] = member.length ? { ...values[name], [member.join(".")]: value } : value;
  }
  return values;
}

export function showWhatApplies(form) {
  for (const part of form.querySelectorAll("[data-if]")) {
    const [name, ...wanted] = part.dataset.if.split(" ");
    const applies = wanted.includes(form.querySelector(`[name=${name}], [data-name=${name}]`).value);
    part.hidden = !applies;
    for (const control of [part, ...part.querySelectorAll("input, select, textarea")]) control.disabled = !applies;
  }
}
