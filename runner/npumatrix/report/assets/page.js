"use strict";
const TESTS_PER_PAGE = 200;
// A search shows dtypes in this many of the rows that it finds.
const ROWS_WITH_DTYPES = 60;
const DTYPE = /^(bool|bfloat16|(float|complex|u?int)(8|16|32|64|128))$/;
const SHORT_DTYPES = new Map([["fp16", "float16"], ["fp32", "float32"], ["fp64", "float64"], ["bf16", "bfloat16"], ["half", "float16"]]);
// Tests are listed with those that went wrong first, and then in this order.
const CALM_OUTCOMES = ["flaky", "skipped", "disabled", "deselected", "xfailed", "passed"];

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const rows = [...main.querySelectorAll("[data-row]")];
const unpacked = new Map();
const translations = new Map(Object.entries(JSON.parse(byId("words").textContent)));
let searches = 0;

// Translates one of _SCRIPT_WORDS in page.py, and fills in its {fields}.
function tr(wording, values = {}) {
  return (translations.get(wording) ?? wording).replace(/\{(\w+)\}/g, (field, name) => values[name] ?? field);
}

// Everything that a test wrote reaches the page through textContent.
function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function unpack(script) {
  if (!unpacked.has(script)) {
    const bytes = Uint8Array.from(atob(script.textContent), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    unpacked.set(script, new Response(stream).json());
  }
  return unpacked.get(script);
}

// Returns the details of each cell of a row: see _Details in page.py.
async function cellsOf(row) {
  const number = Number(row.dataset.row);
  const size = Number(main.dataset.rowsPerChunk);
  const chunk = await unpack(document.querySelectorAll(".chunk")[Math.floor(number / size)]);
  return chunk[number % size];
}

// Splits "cosh fp16" into the words of a name and a dtype. A word alone is a name, since Tensor.bfloat16 is an API.
function readSearch() {
  const words = byId("search").value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const asDtype = (word) => SHORT_DTYPES.get(word) ?? word.replace(/^torch\./, "");
  const place = words.length > 1 ? words.findLastIndex((word) => DTYPE.test(asDtype(word))) : -1;
  const dtype = place < 0 ? "" : asDtype(words.splice(place, 1)[0]);
  return { words, dtype };
}

// Returns a selector for the cells that the boxes and menus ask for, or "" if they ask for all.
function wantedCells() {
  let selector = "";
  const kinds = [...document.querySelectorAll("#filters input:checked")].map((box) => "." + box.value);
  if (kinds.length) selector += `:is(${kinds.join()})`;
  for (const menu of ["grade", "proof"]) {
    if (byId(menu).value) selector += `.${menu}-${byId(menu).value}`;
  }
  return selector;
}

function filter() {
  const { words, dtype } = readSearch();
  const cells = wantedCells();
  const module = byId("module").value;
  for (const row of rows) {
    const name = row.dataset.api.toLowerCase();
    const inModule = !module || row.dataset.module === module;
    row.hidden = !(inModule && words.every((word) => name.includes(word)) && (!cells || row.querySelector(cells)));
  }
  for (const section of main.querySelectorAll("section")) {
    section.hidden = !section.querySelector("[data-row]:not([hidden])");
  }
  const shown = rows.filter((row) => !row.hidden);
  byId("count").textContent = tr("{shown} of {all} rows", { shown: shown.length, all: rows.length });
  showDtypes(words.length ? closestFirst(shown, words).slice(0, ROWS_WITH_DTYPES) : [], dtype);
}

function closestFirst(found, words) {
  const isExact = (row) => ("." + row.dataset.api.toLowerCase()).endsWith("." + words.at(-1));
  return [...found.filter(isExact), ...found.filter((row) => !isExact(row))];
}

// Writes the measurement and the docs' claim under each cell: for one dtype, or else for all that are known.
async function showDtypes(found, dtype) {
  const search = ++searches;
  const details = await Promise.all(found.map(cellsOf));
  if (search !== searches) return;
  main.querySelectorAll(".dtype").forEach((line) => line.remove());
  found.forEach((row, place) => {
    row.querySelectorAll("[role=cell]").forEach((element, column) => {
      const cell = details[place][column];
      if (dtype) showOneDtype(element, cell, dtype);
      else showAllDtypes(element, cell);
    });
  });
}

function showOneDtype(element, cell, dtype) {
  const unmeasured = [dtype, "not measured", "-", cell.other_dtypes];
  const [, measured, gradient, docs] = cell.dtypes.find(([name]) => name === dtype) ?? unmeasured;
  const inGradient = gradient === "-" ? "" : `, ${tr("gradient")}: ${tr(gradient)}`;
  const verdict = gradient === "fail" ? "fail" : measured;
  const text = `${dtype}: ${tr(measured)}${inGradient} · ${tr("docs")}: ${tr(docs)}`;
  add(element, "div", text, `dtype ${verdict.replace(" ", "-")}`);
}

function showAllDtypes(element, cell) {
  const byVerdict = new Map();
  for (const [name, measured] of cell.dtypes) byVerdict.set(measured, [...(byVerdict.get(measured) ?? []), name]);
  byVerdict.delete("not measured");
  for (const [verdict, names] of byVerdict) add(element, "div", `${tr(verdict)}: ${names.join(", ")}`, `dtype ${verdict}`);
  const claimed = cell.dtypes.filter((line) => line[3] === "supported").map(([name]) => name);
  if (claimed.length) add(element, "div", `${tr("docs")}: ${claimed.join(", ")}`, "dtype");
}

function showTable(parent, headers, lines) {
  const table = add(parent, "table");
  const top = add(table, "tr");
  for (const header of headers) add(top, "th", tr(header));
  for (const line of lines) {
    const row = add(table, "tr");
    for (const text of line) add(row, "td", tr(text), text === "fail" ? "red" : "");
  }
}

function showTest(parent, test, logs, open) {
  const item = Object.assign(add(parent, "details"), { open });
  const summary = add(item, "summary");
  add(summary, "b", tr(test.outcome) + " ");
  add(summary, "code", test.id);
  if (test.seen) add(summary, "small", " · " + test.seen);
  if (test.message) add(item, "pre", test.message);
  if (test.command) add(item, "pre", "$ " + test.command);
  if (test.log) add(item, "a", tr("Full log")).href = "./" + test.log.split("/").map(encodeURIComponent).join("/");
  if (test.log && Object.hasOwn(logs, test.log)) {
    const tail = add(item, "details");
    add(tail, "summary", tr("End of the log"));
    add(tail, "pre", logs[test.log]);
  }
}

function showTests(parent, tests, logs) {
  tests.slice(0, TESTS_PER_PAGE).forEach((test, place) => showTest(parent, test, logs, place < 3 && !!test.message));
  if (tests.length <= TESTS_PER_PAGE) return;
  const more = add(parent, "button", tr("Show more ({count} left)", { count: tests.length - TESTS_PER_PAGE }));
  more.onclick = () => {
    more.remove();
    showTests(parent, tests.slice(TESTS_PER_PAGE), logs);
  };
}

async function showCell(button) {
  const row = button.closest("[data-row]");
  const column = [...row.querySelectorAll("button")].indexOf(button);
  const cell = (await cellsOf(row))[column];
  const heading = document.querySelectorAll("#columns > div > b")[column].textContent;
  const place = tr("{subject} on {env}", { subject: row.dataset.api, env: heading });
  byId("title").textContent = `${place}: ${button.firstChild.textContent.trim()}`;
  const details = byId("details");
  details.replaceChildren();
  for (const fact of cell.facts) add(details, "p", fact);
  if (cell.dtypes.length) showTable(details, ["Dtype", "Measured", "Gradient", "Docs"], cell.dtypes);
  const tests = cell.tests.map((test) => (typeof test === "string" ? { id: test, outcome: "passed" } : test));
  tests.sort((one, other) => CALM_OUTCOMES.indexOf(one.outcome) - CALM_OUTCOMES.indexOf(other.outcome));
  showTests(details, tests, await unpack(byId("logs")));
  document.querySelector("dialog").showModal();
}

byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("modules")?.addEventListener("click", (event) => {
  if (!event.target.matches("a")) return;
  byId("module").value = event.target.textContent;
  filter();
});
main.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button) showCell(button);
});
filter();
