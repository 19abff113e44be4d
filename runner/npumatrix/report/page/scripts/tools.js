// What the other scripts share. page.html joins them all into one module.

const byId = (id) => document.getElementById(id);
const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const copyOf = (template) => byId(template).content.firstElementChild.cloneNode(true);
const filledIn = (wording, values) => wording.replace(/\{(\w+)\}/g, (_, name) => values[name]);

// A string among the children becomes text, so nothing that a test wrote is ever read as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// Returns the link to a view, such as "#cell?api=torch.add&env=2.7.1". Empty parameters are left out.
function address(view, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return `#${view}?${query}`.replace(/\?$/, "");
}

const ITEMS_PER_CHUNK = Number(document.body.dataset.itemsPerChunk);
const chunks = new Map();

function unpack(script) {
  if (!chunks.has(script)) {
    const bytes = Uint8Array.from(atob(script.textContent), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    chunks.set(script, new Response(stream).text().then(parseChunk));
  }
  return chunks.get(script);
}

// A chunk has a line of messages, and a line of items that give those by their numbers.
function parseChunk(text) {
  const [ofMessages, ofItems] = text.split("\n");
  const messages = JSON.parse(ofMessages);
  return JSON.parse(ofItems, (key, value) => (key === "message" ? messages[value] : value));
}

// Returns what packing.py has stored for a row of the table, or for an item of the list of tasks.
async function detailsOf(kind, item) {
  const number = Number(item.dataset.number);
  const chunk = await unpack(all(`[data-packed=${kind}]`)[Math.floor(number / ITEMS_PER_CHUNK)]);
  return chunk[number % ITEMS_PER_CHUNK];
}

const PAGE_SIZE = 200;

// Fills a list or a table's body with the first items. A button after it adds more.
function showInPages(container, items, toElement) {
  const whole = container.matches("tbody") ? container.parentElement : container;
  if (whole.nextElementSibling?.matches(".more")) whole.nextElementSibling.remove();
  container.replaceChildren();

  const more = copyOf("more");
  const wording = more.textContent;
  function addPage() {
    const start = container.childElementCount;
    container.append(...items.slice(start, start + PAGE_SIZE).map(toElement));
    const count = items.length - container.childElementCount;
    more.textContent = filledIn(wording, { count });
    more.hidden = count === 0;
  }
  addPage();
  more.addEventListener("click", addPage);
  if (!more.hidden) whole.after(more);
}

// navigator.clipboard does not exist on plain HTTP, which is how a CI server often serves this page.
function copyToClipboard(button) {
  const text = button.value || button.previousElementSibling.textContent;
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply, { once: true });
  if (!document.execCommand("copy")) return;
  button.classList.add("done");
  setTimeout(() => button.classList.remove("done"), 1500);
}
