// Makes a part of the page equal to a newer copy while keeping its elements, and with them the focus, the scroll
// positions, the selection and what the user has typed or unfolded.

// These say which thing an element shows or acts on. An element is never reused for another thing.
const IDENTITY = ["id", "name", "data-key", "data-call", "data-body", "data-open", "data-dialog", "data-query", "data-load"];
// The user or a script sets these, and the server's copy knows nothing of them.
const OWN_ATTRIBUTES = ["open", "aria-busy", "data-loaded"];

function identityOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return JSON.stringify([node.nodeName, ...IDENTITY.map((name) => node.getAttribute(name))]);
}

function patchAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

function patchNode(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
  } else if (!shown.matches("dialog[open], [data-load]")) {
    patchAttributes(shown, fresh);
    patch(shown, fresh);
  }
}

// Gives `shown` the children of `fresh`, which is used up.
export function patch(shown, fresh) {
  const spare = Map.groupBy(shown.childNodes, identityOf);
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identityOf(child))?.shift();
    if (kept) patchNode(kept, child);
    return kept ?? child;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();

  // Moving an element would reset its scroll position, and moving the text between elements resets nothing.
  let next = shown.firstChild;
  for (const child of children) {
    const isInPlace = child.nodeType === Node.ELEMENT_NODE && child === firstElementFrom(next);
    if (isInPlace || child === next) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

function firstElementFrom(node) {
  return node?.nodeType === Node.ELEMENT_NODE ? node : node?.nextElementSibling;
}
