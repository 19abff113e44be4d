// The views of one cell and of one cause. packing.py declares the data that they show.

// Thrown for an address that names an API or a cause that this run lacks.
class Missing extends Error {}

const paragraphs = (texts) => texts.map((text) => element("p", {}, text));

function mark({ tag, word, note }) {
  return element("span", { className: `mark ${tag}` }, word, note && " ", note && element("small", {}, note));
}

function command(line) {
  const box = copyOf("command");
  box.firstElementChild.textContent = line;
  return box;
}

function logLink(path) {
  return Object.assign(copyOf("log-link"), { href: `./${path.split("/").map(encodeURIComponent).join("/")}` });
}

async function showCell({ api, env = envs[0] }) {
  const row = apiRows.find((candidate) => apiOf(candidate) === api);
  const column = envs.indexOf(env);
  if (!row || column < 0) throw new Missing();
  const cells = await detailsOf("rows", row);
  const { module } = row.dataset;

  byId("cell-module").textContent = all("[name=module] option").find((option) => option.value === module).text;
  byId("cell-module").href = address("apis", { module });
  byId("cell").querySelector("h1").textContent = api;
  showResults(api, cells, column);
  showBreakdown(byId("cell-dtypes"), cells.map((cell) => cell.dtypes));
  showBreakdown(byId("cell-inputs"), cells.map((cell) => cell.inputs), withMeaning);
  // A grid of one result would only repeat the heading beside it.
  byId("cell-grid").hidden = all("#cell-grid tbody:not([hidden]) td").length === 1;

  const { result, facts, groups } = cells[column];
  byId("cell-env").replaceChildren(all("#cell thead th")[column].textContent, " ", mark(result));
  byId("cell-facts").replaceChildren(...paragraphs(facts));
  showInPages(byId("cell-tests"), groups, (group) => testGroup(group, groups.length));
}

function gridRow(name, contents) {
  return element("tr", {}, element("th", { scope: "row" }, name), ...contents.map((each) => element("td", {}, each)));
}

// Shows an API's result in each version, as a link to that version, and the results of earlier runs.
function showResults(api, cells, current) {
  const link = ({ result }, column) => {
    const href = address("cell", { api, env: envs[column] });
    return element("a", { href, ariaCurrent: String(column === current) }, mark(result));
  };
  const sign = ({ tag, word, note }) => element("span", { className: `mark ${tag}`, title: `${note} ${word}` });
  const signs = ({ earlier }) => element("span", { className: "signs" }, ...earlier.map(sign));

  const body = byId("cell-results");
  body.replaceChildren(gridRow(body.dataset.result, cells.map(link)));
  if (cells.some((cell) => cell.earlier.length)) body.append(gridRow(body.dataset.earlier, cells.map(signs)));
}

// Shows a row for each dtype, or kind of input, that some version has a result for.
function showBreakdown(body, byVersion, describe = (name) => name) {
  const names = [...new Set(byVersion.flatMap(Object.keys))];
  const title = element("tr", { className: "title" }, element("th", { colSpan: envs.length + 1 }, body.dataset.title));
  const marksOf = (name) => byVersion.map((results) => results[name] && mark(results[name]));
  const rows = names.map((name) => gridRow(describe(name), marksOf(name)));
  body.replaceChildren(title, ...rows);
  body.hidden = names.length === 0;
}

// Returns a kind of input, or a combination such as "out+nan", with what it means as a tooltip.
function withMeaning(name) {
  const meanings = JSON.parse(byId("cell-inputs").dataset.meanings);
  return element("abbr", { title: name.split("+").map((kind) => meanings[kind]).join("\n") }, name);
}

function testGroup({ outcome, count, tests, cause }, groupsInCell) {
  const list = element("ul", { className: "list" });
  const link = cause && Object.assign(copyOf("cause-link"), { href: address("cause", { id: cause }) });
  const title = element("summary", {}, mark({ ...outcome, note: count }), link, element("p", {}, outcome.note));
  const group = element("details", { className: "tests", open: groupsInCell <= 3 && tests.length <= 10 }, title, list);
  const item = (test) => element("li", {}, typeof test === "string" ? element("code", {}, test) : failure(test));
  showInPages(list, tests, item);
  return group;
}

function failure(test) {
  const title = element("summary", {}, element("code", {}, test.id));
  const message = element("pre", {}, test.message);
  return element("details", {}, title, test.command && command(test.command), message, test.log && logLink(test.log));
}

async function showCause({ id }) {
  const task = all("[data-cause]").find((candidate) => candidate.dataset.cause === id);
  if (!task) throw new Missing();
  const cause = await detailsOf("causes", task);
  const { example } = cause;

  byId("cause").querySelector("h1").textContent = cause.summary;
  byId("cause-facts").replaceChildren(...paragraphs(cause.facts));
  byId("cause-command").replaceChildren(cause.command && command(cause.command));
  for (const [language, report] of Object.entries(cause.bug_reports)) byId(`report-${language}`).value = report;

  const cellLink = ([api, env]) => element("li", {}, element("a", { href: address("cell", { api, env }) }, api));
  showInPages(byId("cause-apis"), cause.cells, cellLink);
  byId("cause-apis").parentElement.hidden = cause.cells.length === 0;

  const message = element("pre", {}, example.message);
  byId("cause-example").replaceChildren(element("code", {}, example.id), message, example.log && logLink(example.log));
  byId("cause-log").textContent = cause.log_tail;
  byId("cause-log").parentElement.hidden = !cause.log_tail;

  const test = ([name, where]) => element("li", {}, element("code", {}, name), element("small", {}, ` ${where}`));
  showInPages(byId("cause-tests"), cause.tests, test);
}
