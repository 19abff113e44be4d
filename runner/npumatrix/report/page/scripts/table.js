// The version × API table: searching it, filtering it, and moving about in it.

const DTYPE = /^(bool|bfloat16|(float|complex|u?int)(8|16|32|64|128))$/;
const SHORT_DTYPES = new Map(
  Object.entries({ fp16: "float16", half: "float16", fp32: "float32", fp64: "float64", bf16: "bfloat16" }),
);
const WORST_FIRST = ["fail", "error", "unproven", "skip", "unsupported", "pass", "ran", "untested", "absent"];

const envs = all("#apis [data-env]").map((heading) => heading.dataset.env);
const allRows = all("#apis tbody tr");
const apiRows = allRows.filter((row) => !row.matches(".module"));
const apiOf = (row) => row.cells[0].textContent;
const cellsOf = (row) => [...row.cells].slice(1);

function showTable({ q = "", module = "", show = "", env = "" }) {
  if (byId("search").value.trim() !== q) byId("search").value = q;
  for (const [name, value] of Object.entries({ module, show, env })) byId("filters").elements[name].value = value;

  const { words, dtype } = readSearch(q);
  const hasResult = (cell, column) => cell.classList.contains(show) && ["", envs[column]].includes(env);
  let rows = words.length || show ? apiRows : allRows;
  if (module) rows = rows.filter((row) => row.dataset.module === module);
  if (show) rows = rows.filter((row) => cellsOf(row).some(hasResult));
  if (module && envs.includes(env)) rows = holesFirst(rows, envs.indexOf(env));
  if (words.length) rows = search(rows, words);

  const shown = rows.filter((row) => !row.matches(".module")).length;
  byId("count").value = filledIn(byId("count").dataset.wording, { shown, all: apiRows.length });
  showInPages(byId("apis").tBodies[0], rows, (row) => forDisplay(row, env, dtype));
}

// Splits "cosh fp16" into the words of a name and a dtype. A word alone is a name, since Tensor.bfloat16 is an API.
function readSearch(text) {
  const words = text.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const asDtype = (word) => SHORT_DTYPES.get(word) ?? word.replace(/^torch\./, "");
  const place = words.length > 1 ? words.findLastIndex((word) => DTYPE.test(asDtype(word))) : -1;
  const dtype = place < 0 ? "" : asDtype(words.splice(place, 1)[0]);
  return { words, dtype };
}

// Returns the rows whose names have all the words. Those that are called just that come first.
function search(rows, words) {
  const nameOf = (row) => apiOf(row).toLowerCase();
  const isExact = (row) => `.${nameOf(row)}`.endsWith(`.${words.at(-1)}`);
  const found = rows.filter((row) => words.every((word) => nameOf(row).includes(word)));
  return [...found.filter(isExact), ...found.filter((row) => !isExact(row))];
}

// Sorts a module's rows by their result in one version. The module's own row has none, and so stays on top.
function holesFirst(rows, column) {
  const rank = (row) => WORST_FIRST.indexOf(cellsOf(row)[column].classList[0]);
  return [...rows].sort((one, other) => rank(one) - rank(other));
}

// Returns a copy of a row to show. Its links are made only now, as 30,000 of them would double the page's markup.
function forDisplay(row, env, dtype) {
  const copy = row.cloneNode(true);
  cellsOf(copy).forEach((cell, column) => {
    cell.classList.toggle("aside", env !== "" && env !== envs[column]);
    if (!row.matches(".module")) cell.firstChild.href = address("cell", { api: apiOf(row), env: envs[column] });
  });
  if (dtype) addDtype(copy, dtype);
  return copy;
}

async function addDtype(row, dtype) {
  const details = await detailsOf("rows", row);
  cellsOf(row).forEach((cell, column) => {
    const result = details[column].dtypes[dtype] ?? details[column].other_dtype;
    cell.append(element("div", { className: "dtype" }, mark({ ...result, word: `${dtype} ${result.word}` })));
  });
}

// Returns the address of what the search box and the menus ask for.
function addressOfFilters() {
  return address("apis", { q: byId("search").value.trim(), ...Object.fromEntries(new FormData(byId("filters"))) });
}

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

// Moves the focus to the next link in an arrow key's direction.
function moveInGrid(event) {
  const cell = event.target.closest(".grid :is(td, th)");
  if (!cell || !(event.key in ARROWS) || event.altKey || event.metaKey) return;
  const [down, right] = ARROWS[event.key];
  const rows = cell.closest("table").rows;
  const cellAt = (steps) => rows[cell.parentElement.rowIndex + down * steps]?.cells[cell.cellIndex + right * steps];
  let steps = 1;
  while (cellAt(steps) && !cellAt(steps).querySelector("a")) steps += 1;
  cellAt(steps)?.querySelector("a").focus();
  event.preventDefault();
}
