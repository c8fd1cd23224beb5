// Building elements and writing numbers. Strings only ever become text nodes or attribute values.

export const NOTHING = "–";
/** Far from the red and amber that mean trouble. */
const HUES = [258, 180, 305, 120, 350, 218, 152, 282];

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's policy forbids a style attribute, but not the style object.
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Gives the element with this id new contents. What is unchanged stays, and so stays selected. */
export function show(id, ...children) {
  const wanted = html("div", {}, ...children);
  patch(document.getElementById(id), [...wanted.childNodes]);
}

function patch(parent, wanted) {
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
}

export const figure = (label, value, kind = "") =>
  html("div", { class: kind }, html("dt", {}, label), html("dd", {}, value));

export const bar = (fraction, kind = "") =>
  html("span", { class: `bar ${kind}`, "--filled": `${(100 * Math.min(fraction, 1)).toFixed(1)}%` });

/** The custom properties that colour the node at this place in the list. */
export const colour = (place) => ({
  "--hue": HUES[place % HUES.length],
  "--shade": [0, 0.14, -0.12][Math.floor(place / HUES.length) % 3],
});

export const sum = (list, amount = (item) => item) => list.reduce((total, item) => total + amount(item), 0);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = (amount) => String(Number(amount.toPrecision(amount < 100 ? 2 : 3)));

export const count = (amount) => compact.format(amount < 10 ? Number(amount.toFixed(1)) : Math.round(amount));

export const plural = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;

export const percent = (fraction) => (Number.isFinite(fraction) ? `${Number((100 * fraction).toFixed(1))}%` : NOTHING);

export function bytes(amount) {
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), 4);
  return `${rounded(amount / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return NOTHING;
  if (seconds === 0) return "0 s";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [1e-6, "µs"];
  return `${rounded(seconds / size)} ${unit}`;
}
