// Draws a declaration in a form and uses every control, leaving each with what it showed.
// Returns the result, and the paths of the values that have no control.
async ({ layout, text }) => {
  const { DeclarationForm } = await import("/assets/editor/form.js");
  const { childrenOf, isScalar, parse, stringify } = await import("/assets/editor/documents.js");
  const { startsWith } = await import("/assets/editor/slots.js");

  const holder = document.body.appendChild(document.createElement("div"));
  const form = new DeclarationForm(holder.appendChild(document.createElement("fieldset")), layout, parse(text));
  const isShowable = form.fields.canShowAll();
  form.draw();

  function retype(control) {
    const shown = control.value;
    for (const value of [`${shown}x`, shown]) {
      control.value = value;
      control.dispatchEvent(new Event("input"));
    }
  }

  function retypeCode({ view }) {
    const end = view.state.doc.length;
    view.dispatch({ changes: { from: end, insert: "x" } });
    view.dispatch({ changes: { from: end, to: end + 1 } });
  }

  for (const { editor } of form.places) if (editor?.text) retypeCode(editor);
  for (const control of holder.querySelectorAll("input, textarea")) {
    if (control.type === "checkbox") for (const _ of [1, 2]) control.click();
    else if (control.value) retype(control);
  }
  // This is what follows each choice in a select.
  form.reshape(() => {});

  const leaves = (value, path) =>
    isScalar(value) ? [path] : childrenOf(value).flatMap(([name, child]) => leaves(child, [...path, name]));
  const controls = form.places.filter((place) => place.editor || place.control?.matches(":not(select)"));
  const selects = form.places.filter((place) => place.control?.matches("select"));
  const hasControl = (path) =>
    controls.some(({ slot }) => startsWith(path, slot.path())) ||
    selects.some(({ slot }) => slot.path().join() === path.join());
  const withoutControl = leaves(form.draft, []).filter((path) => !hasControl(path));

  form.clear();
  holder.remove();
  return { isShowable, text: stringify(form.draft), withoutControl: withoutControl.map((path) => path.join(".")) };
}
