// Users' text is only ever put into the page as text nodes.
function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Make each heading of a table a button that calls sort(column, 1 or -1).
function sortable(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.replaceChildren(element("button", heading.textContent));
    heading.onclick = () => {
      const rising = heading.getAttribute("aria-sort") !== "ascending";
      headings.forEach(other => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
      sort(column, rising ? 1 : -1);
    };
  });
}

const collator = new Intl.Collator(undefined, { numeric: true });
const compare = (a, b) => (typeof a === "string" || typeof b === "string" ? collator.compare(a, b) : a - b);

for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const value = cell => (cell.dataset.value ? Number(cell.dataset.value) : cell.textContent);
  sortable(table, (i, way) =>
    body.append(...[...body.rows].sort((a, b) => way * compare(value(a.cells[i]), value(b.cells[i])))));
}

// Inside a notebook's frame, a link to a section would lead out of the page.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = event => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  };
}

// The items are drawn a page at a time, so that a long file opens as fast as a short one.
const PAGE = 15, DARKEST = 14;
const items = JSON.parse(document.getElementById("item-data").textContent);
const table = document.getElementById("items"), search = document.getElementById("search");
const [previous, next, place] = ["previous", "next", "place"].map(id => document.getElementById(id));
const columns = [...table.tHead.rows[0].cells].map(cell => ({ key: cell.dataset.key, label: cell.textContent }));
let first = 0;
items.forEach((item, i) => (item.order = i));

// Rounded first, so that nothing reads as minus zero.
const signed = x => new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "exceptZero" }).format(x);

function sentence(item, key) {
  const button = element("button");
  const tokens = item[`${key}_tokens`], differing = item[`${key}_differing_tokens`];
  if (item.part === "intersentence") button.append(element("span", `${item.context} `, "context"));
  tokens.forEach(([text, logProb], i) => {
    const span = button.appendChild(element("span", text, differing.includes(i) ? "token differs" : "token"));
    span.style.background = `rgba(230, 159, 0, ${0.6 * Math.min(-logProb / DARKEST, 1)})`;
    span.title = span.dataset.score = signed(logProb);
  });
  button.setAttribute("aria-expanded", false);
  button.onclick = () => button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") === "false");
  return button;
}

function cell(item, { key, label }) {
  const td = element("td", "", "text");
  if (item[`${key}_tokens`]) {
    td.classList.add("sentence");
    td.append(sentence(item, key));
  } else if (typeof item[key] === "string") {
    td.textContent = key === "id" && !item.id.startsWith("row ") ? item.order + 1 : item[key];
    if (key === "id") td.className = "figure";
  } else {
    td.className = "figure";
    td.textContent = item[key] === null ? "no control" : signed(item[key]);
    td.dataset.label = label;
  }
  return td;
}

function draw(from) {
  const wanted = search.value.trim().replace(/\s+/g, " ").toLowerCase();
  const found = items.filter(item => columns.some(({ key }) =>
    typeof item[key] === "string" && item[key].toLowerCase().includes(wanted)));
  const shown = found.slice((first = from), from + PAGE);
  table.tBodies[0].replaceChildren(...shown.map(item => {
    const row = element("tr");
    row.append(...columns.map(column => cell(item, column)));
    return row;
  }));
  place.textContent = shown.length ? `${first + 1} to ${first + shown.length} of ${found.length}` : "No item matches.";
  previous.disabled = first === 0;
  next.disabled = first + PAGE >= found.length;
}

sortable(table, (i, way) => {
  const key = columns[i].key === "id" ? "order" : columns[i].key;
  items.sort((a, b) => way * compare(a[key], b[key]));
  draw(0);
});
search.oninput = () => draw(0);
previous.onclick = () => draw(first - PAGE);
next.onclick = () => draw(first + PAGE);
draw(0);
