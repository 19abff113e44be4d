"use strict";
const TESTS_PER_PAGE = 200;
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const rows = [...main.querySelectorAll("[data-row]")];

// Everything that a test wrote reaches the page through textContent.
function add(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function unpack(script) {
  const bytes = Uint8Array.from(atob(script.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function filter() {
  const query = byId("search").value.trim().toLowerCase();
  const kinds = [...document.querySelectorAll("#filters :checked")].map((box) => "." + box.value).join();
  for (const row of rows) {
    row.hidden = !row.dataset.api.toLowerCase().includes(query) || (kinds !== "" && !row.querySelector(kinds));
  }
  for (const section of main.querySelectorAll("section")) {
    section.hidden = !section.querySelector("[data-row]:not([hidden])");
  }
  byId("count").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}

function showTest(parent, test, logs, open) {
  const item = Object.assign(add(parent, "details"), { open });
  const summary = add(item, "summary");
  add(summary, "b", test.outcome + " ");
  add(summary, "code", test.id);
  if (test.seen) add(summary, "small", " · " + test.seen);
  if (test.message) add(item, "pre", test.message);
  if (test.command) add(item, "pre", "$ " + test.command);
  if (test.log) add(item, "a", "Full log").href = "./" + test.log.split("/").map(encodeURIComponent).join("/");
  if (test.log && Object.hasOwn(logs, test.log)) {
    const tail = add(item, "details");
    add(tail, "summary", "End of the log");
    add(tail, "pre", logs[test.log]);
  }
}

function showTests(parent, tests, logs) {
  tests.slice(0, TESTS_PER_PAGE).forEach((test, place) => showTest(parent, test, logs, place < 3 && !!test.message));
  if (tests.length <= TESTS_PER_PAGE) return;
  const more = add(parent, "button", `Show more (${tests.length - TESTS_PER_PAGE} left)`);
  more.onclick = () => {
    more.remove();
    showTests(parent, tests.slice(TESTS_PER_PAGE), logs);
  };
}

async function showCell(button) {
  const row = button.closest("[data-row]");
  const column = [...row.querySelectorAll("button")].indexOf(button);
  const number = Number(row.dataset.row);
  const size = Number(main.dataset.rowsPerChunk);
  const chunk = await unpack(document.querySelectorAll(".chunk")[Math.floor(number / size)]);
  const cell = chunk[number % size][column];
  const heading = document.querySelectorAll("#columns > div > b")[column].textContent;
  byId("title").textContent = `${row.dataset.api} on ${heading}: ${button.firstChild.textContent.trim()}`;
  const details = byId("details");
  details.replaceChildren();
  if (cell.reason) add(details, "p", cell.reason);
  if (cell.proof) add(details, "p", "Proof: " + cell.proof);
  if (cell.since) add(details, "p", "Failing since run " + cell.since);
  if (cell.history.length) {
    add(details, "p", "Earlier: " + cell.history.slice(-8).map(([run, status]) => `${status} (${run})`).join(", "));
  }
  const tests = cell.tests.map((test) => (typeof test === "string" ? { id: test, outcome: "passed" } : test));
  const calm = (test) => ["flaky", "skipped", "xfailed", "passed"].indexOf(test.outcome);
  showTests(details, tests.sort((one, other) => calm(one) - calm(other)), await unpack(byId("logs")));
  document.querySelector("dialog").showModal();
}

byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
main.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button) showCell(button);
});
filter();
