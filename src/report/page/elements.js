// Figures as text, and the elements that the page is made of. Text never passes through a parser.

const ERRORLESS_DB = 300;
const fixed = (value, digits, unit) => (value == null ? "–" : value.toFixed(digits) + unit);
const decibels = (value) => (value >= ERRORLESS_DB ? "exact" : fixed(value, 1, " dB"));
const percent = (share, digits = 1) => fixed(share == null ? null : 100 * share, digits, "%");
const brief = (value, digits = 3) => (value == null ? "–" : `${+value.toPrecision(digits)}`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const highest = (items, key, count) =>
  items.filter((item) => key(item) > 0).sort((a, b) => key(b) - key(a)).slice(0, count);

function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(count || 1) / 3), 4);
  return fixed(count / 1000 ** power, power && 1, [" B", " kB", " MB", " GB", " TB"][power]);
}

// Spells out control characters, and those that would reverse the text around them.
const visible = (text) =>
  text.replace(/[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
    (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity).filter(Boolean))
    element.append(typeof child === "string" ? visible(child) : child);
  return element;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (...text) => html("p", { class: "note" }, text);
const toned = (tone, text) => html("b", { class: tone }, text);
const named = (text) => html("span", { class: "name", title: text }, html("bdi", {}, text));
const key = (kind, text) => html("span", { class: `key ${kind}` }, text);
const section = (id, title, ...children) => html("section", { id }, html("h2", {}, title), children);

function bar(share) {
  return html("span", { class: "bar" }, html("i", { style: `width: ${100 * share}%` }));
}

// A column has a `title`, a function `show` from an item to its cell, and may be a `number`.
const alignment = (column) => (column.number ? "number" : null);
const cells = (columns, item) =>
  columns.map((column) => html("td", { class: alignment(column) }, column.show(item)));

function table(columns, items) {
  const head = columns.map((column) => html("th", { class: alignment(column) }, column.title));
  const rows = items.map((item) => html("tr", {}, cells(columns, item)));
  return html("div", { class: "scrolls" },
    html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, rows)));
}
