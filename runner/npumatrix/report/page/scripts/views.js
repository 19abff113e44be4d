// The address alone says what the page shows, so every view can be shared, and Back works.

// The views that have to be filled in. The others are plain HTML.
const FILLERS = { overview: showTable, apis: showTable, cell: showCell, cause: showCause };

const sections = all("[data-views]");
const sectionOf = (view) => sections.find((section) => section.dataset.views.split(" ").includes(view));

// Shows the view at the address, and returns its section.
async function showView() {
  const [name, query] = location.hash.slice(1).split(/\?(.*)/);
  const view = name || "overview";
  let section = sectionOf(view);
  try {
    if (!section) throw new Missing();
    await FILLERS[view]?.(Object.fromEntries(new URLSearchParams(query)));
  } catch (error) {
    if (!(error instanceof Missing)) throw error;
    section = sectionOf("missing");
  }
  for (const other of sections) other.hidden = other !== section;
  for (const link of all("nav a")) link.ariaCurrent = String(sectionOf(link.hash.slice(1)) === section);
  return section;
}

// Follows a link, or Back, which returns to the place that the reader left.
async function navigate() {
  const section = await showView();
  section.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, history.state?.scrollY ?? 0);
}

// Typing a search makes one step in the browser's history, and not one for each letter.
function applyFilters() {
  if (location.hash.startsWith("#apis")) history.replaceState(null, "", addressOfFilters());
  else history.pushState(null, "", addressOfFilters());
  showView();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
byId("filters").addEventListener("input", applyFilters);
byId("search").addEventListener("input", () => {
  // From another view, the menus cannot be seen, and so must not narrow the search.
  if (sectionOf("apis").hidden) byId("filters").reset();
  applyFilters();
});
addEventListener("click", (event) => {
  if (event.target.closest("a")) history.replaceState({ scrollY }, "");
  if (event.target.matches(".copy")) copyToClipboard(event.target);
});
addEventListener("keydown", (event) => {
  moveInGrid(event);
  if (event.key === "/" && !event.target.matches("input, select")) {
    byId("search").select();
    event.preventDefault();
  }
});
showView();
