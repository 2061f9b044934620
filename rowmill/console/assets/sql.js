// A textarea for SQL, with line numbers, colours and completion. The user sees a coloured copy that lies behind it.

import { element } from "./api.js";

const KEYWORDS = `select from where group by order having join left right full inner cross on using as and or not null is in
  case when then else end distinct union all with over partition limit between like exists insert into values update set
  delete merge create refresh table source view key keep rows desc filter interval true false`.split(/\s+/);
const PHRASES = ["CREATE OR REFRESH TABLE", "CREATE OR REFRESH SOURCE VIEW", "KEEP ROWS", "GROUP BY", "ORDER BY", "LEFT JOIN"];
const TOKENS = /(?<comment>--.*|\/\*[^]*?\*\/)|(?<template>\{\{.*?\}\})|(?<string>'[^']*')|"[^"]*"|(?<number>\b\d[\d.]*)|\w+|\s+|[^]/g;
const MOST = 12;

const menu = document.body.appendChild(element("ul", { id: "completions", className: "card", popover: "manual", role: "listbox" }));
let offered = { words: [], chosen: 0 };

function coloured(text) {
  return [...text.matchAll(TOKENS)].map(({ 0: token, groups }) => {
    const look = KEYWORDS.includes(token.toLowerCase()) ? "keyword" : Object.keys(groups).find((name) => groups[name]);
    return look ? element("span", { className: look }, token) : token;
  });
}

// A completion is a word and a note about the word. Each of `tables` has a name and columns.
function candidates(text, typed, tables) {
  const words = new Set(text.match(/[\w.]+/g));
  const columns = (table, prefix = "") => Object.entries(table.columns).map(([name, type]) => [prefix + name, type]);
  const qualifier = typed.slice(0, typed.lastIndexOf(".") + 1);
  const aliased = [...text.matchAll(/\b(?:from|join)\s+([\w.]+)\s+(?:as\s+)?(\w+)/gi)].find((found) => `${found[2]}.` === qualifier);
  const owner = tables.find(({ name }) => name === aliased?.[1] || `${name}.` === qualifier);
  const found = [
    ...(owner ? columns(owner, qualifier) : tables.filter(({ name }) => words.has(name)).flatMap((table) => columns(table))),
    ...tables.map(({ name }) => [name, "table"]),
    ...[...PHRASES, ...KEYWORDS.map((word) => word.toUpperCase())].map((word) => [word, ""]),
  ];
  const fits = ([word]) => word.toLowerCase().startsWith(typed.toLowerCase()) && word.length > typed.length;
  return [...new Map(found.filter(fits))].slice(0, MOST);
}

function show(area, words, chosen = 0) {
  offered = { ...offered, words, chosen };
  const option = ([word, note], n) =>
    element("li", { id: `completion-${n}`, role: "option", ariaSelected: n === chosen, onmousedown: (event) => accept(event, area, n) }, word, element("small", {}, note));
  menu.replaceChildren(...words.map(option));
  menu.togglePopover(words.length > 0);
  area.setAttribute("aria-activedescendant", words.length ? `completion-${chosen}` : "");
}

function accept(event, area, n) {
  event.preventDefault();
  // Unlike setting the value, this can be undone.
  area.setSelectionRange(area.selectionEnd - offered.typed.length, area.selectionEnd);
  document.execCommand("insertText", false, offered.words[n][0]);
  show(area, []);
}

function complete(area, tables, least) {
  const lines = area.value.slice(0, area.selectionEnd).split("\n");
  const typed = (offered.typed = lines.at(-1).match(/[\w.]*$/)[0]);
  const { left, top } = area.getBoundingClientRect();
  menu.style.left = `calc(${left}px + ${lines.at(-1).length - typed.length}ch)`;
  menu.style.top = `calc(${top + 10}px + ${lines.length}lh)`;
  menu.style.maxHeight = `calc(100vh - ${menu.style.top})`;
  show(area, typed.length < least ? [] : candidates(area.value, typed, tables));
}

export function sqlEditor(area, tables) {
  const numbers = element("pre", { className: "numbers", ariaHidden: true });
  const copy = element("pre", { ariaHidden: true });
  const paint = () => {
    numbers.textContent = area.value.split("\n").map((_, n) => n + 1).join("\n");
    copy.replaceChildren();
    for (const piece of coloured(`${area.value} `)) copy.append(piece);
  };
  area.wrap = "off";
  area.setAttribute("aria-controls", menu.id);
  area.addEventListener("input", ({ inputType }) => (paint(), complete(area, tables(), inputType === "insertText" ? 2 : Infinity)));
  for (const name of ["blur", "click"]) area.addEventListener(name, () => show(area, []));
  area.addEventListener("keydown", (event) => {
    const { words, chosen } = offered;
    const step = { ArrowDown: 1, ArrowUp: words.length - 1 }[event.key];
    if (event.ctrlKey && event.key === " ") complete(area, tables(), 0);
    else if (!words.length) return;
    else if (event.key === "Tab" || (event.key === "Enter" && chosen > 0)) accept(event, area, chosen);
    else if (step !== undefined) (event.preventDefault(), show(area, words, (chosen + step) % words.length));
    else if (["Escape", "ArrowLeft", "ArrowRight"].includes(event.key)) show(area, []);
  });
  paint();
  return element("div", { className: "sql" }, numbers, copy, area);
}
