// Elements, numbers and the tooltip. Text reaches the page only as text nodes, never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

const showPower = (value, digits = 6) =>
  value ? value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e") : "0";

function showNumber(value, digits = 4) {
  if (value === null) return "not finite";
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e9)) return showPower(value, digits);
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

const showCount = (value) => value.toLocaleString("en");
const showShare = (value) => `${showNumber(100 * value, 3)}%`;
const showMoment = (seconds) =>
  new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

function showTick(value) {
  if (Math.abs(value) < 1e4 || Math.abs(value) >= 1e15) return showNumber(value, 6);
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 6 });
}

// The largest unit of which `seconds` is at least two, as [its name, its seconds].
function timeUnit(seconds) {
  const units = [["days", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3]];
  return units.find(([, size]) => seconds >= 2 * size) ?? ["µs", 1e-6];
}

function showDuration(seconds) {
  const [name, size] = timeUnit(seconds);
  return `${showNumber(seconds / size, 3)} ${name}`;
}

// About `count` round values from `low` to `high`.
function roundValues(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((each) => each * power * 1.3 >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  const length = Math.min(Math.floor(high / gap) - first + 1, 4 * count) || 0;
  return Array.from({ length }, (_, i) => (first + i) * gap || 0);
}

const swatch = (color) => html("i", { class: "swatch", style: `background:${color}` });

const legend = (entries) =>
  html("ul", { class: "legend" },
    entries.map(({ label, color }) => html("li", {}, swatch(color), label)));

const tooltip = html("div", { id: "tooltip", hidden: "" });

function showTooltip(event, ...children) {
  tooltip.replaceChildren(...children);
  tooltip.hidden = false;
  const place = (at, size, room) => Math.max(at + 16 + size < room ? at + 16 : at - 16 - size, 4);
  const room = document.documentElement;
  tooltip.style.left = `${place(event.clientX, tooltip.offsetWidth, room.clientWidth)}px`;
  tooltip.style.top = `${place(event.clientY, tooltip.offsetHeight, room.clientHeight)}px`;
}

function hideTooltip() {
  tooltip.hidden = true;
}

// Drawings take the width that the page gives them, and are made again when anything changes.
const drawings = new Map();

function drawing(draw) {
  const holder = html("div", { class: "drawing" });
  drawings.set(holder, draw);
  return holder;
}

function redraw(holders = [...drawings.keys()]) {
  const widths = holders.map((holder) => holder.clientWidth);
  for (const [i, holder] of holders.entries()) {
    holder.replaceChildren(drawings.get(holder)(widths[i]));
  }
}

function choice(label, options, choose) {
  const buttons = options.map((text, i) => html("button", { "aria-pressed": i === 0 }, text));
  for (const [i, button] of buttons.entries()) {
    button.addEventListener("click", () => {
      for (const each of buttons) each.setAttribute("aria-pressed", each === button);
      choose(i);
      redraw();
    });
  }
  return html("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}
