// Line charts. A line is {label, color, run, curve}, and a curve is as series.h describes it.

const view = { byTime: false, logarithmic: false };
const PLOT = { height: 230, left: 54, right: 14, top: 12, bottom: 38 };
const MOST_DOTS = 40;
const MOST_IN_TOOLTIP = 16;

// The run's training time after a step.
function secondsAt(run, step) {
  const points = run.curves.find((curve) => curve.name === "elapsed")?.points ?? [];
  const next = points.findIndex(([at]) => at >= step);
  if (next < 0) return points.at(-1)?.[1] ?? 0;
  const [[from, early], [to, late]] = [points[next - 1] ?? [0, 0], points[next]];
  return early + ((late - early) * (step - from)) / (to - from);
}

function horizontalScale(runs, width) {
  const endsOf = (run) => (view.byTime ? run.totals.seconds : run.curves.map(({ last }) => last[0]));
  const end = largest(runs.flatMap(endsOf)) || 1;
  const [unit, size] = view.byTime ? timeUnit(end) : ["", 1];
  const at = (value) => PLOT.left + ((width - PLOT.left - PLOT.right) * value * size) / end;
  const ticks = roundValues(0, end / size, Math.max(width / 90, 2));
  return {
    at,
    ofStep: (run, step) => at(view.byTime ? secondsAt(run, step) / size : step),
    ticks: view.byTime ? ticks : ticks.filter(Number.isInteger),
    title: view.byTime ? `training time (${unit})` : "step",
  };
}

function logarithmicTicks(low, high) {
  if (high - low < 1) return roundValues(10 ** low, 10 ** high, 4);
  if (high - low > 2.5) return roundValues(low, high, 4).filter(Number.isInteger).map((n) => 10 ** n);
  const powers = [0, 1, 2, 3].map((n) => 10 ** (Math.floor(low) + n));
  const ticks = powers.flatMap((power) => [power, 2 * power, 5 * power]);
  return ticks.filter((value) => value >= 10 ** low && value <= 10 ** high);
}

function verticalScale(lines, { fromZero, isShare }) {
  const all = lines.flatMap((line) => line.curve.points.map(([, value]) => value));
  const isLogarithmic = view.logarithmic && !isShare && all.some((value) => value > 0);
  const takes = (value) => !isLogarithmic || value > 0;
  const map = isLogarithmic ? Math.log10 : (value) => value;
  const values = all.filter(takes).map(map);
  if (!values.length || (fromZero && !isLogarithmic)) values.push(0);
  let [low, high] = [smallest(values), largest(values)];
  const margin = high / 20 - low / 20 || Math.abs(high) / 10 || 1;
  low = low >= 0 && !isLogarithmic ? Math.max(low - margin, 0) : low - margin;
  high += margin;
  const room = PLOT.height - PLOT.top - PLOT.bottom;
  const ticks = isLogarithmic ? logarithmicTicks(low, high) : roundValues(low, high, 4);
  const isTiny = ticks.some((value) => value && Math.abs(value) < 1e-3);
  return {
    takes,
    ticks,
    at: (value) => PLOT.top + room * ((high - map(value)) / (high - low) || 0),
    show: isShare ? showShare : isTiny ? showPower : showTick,
  };
}

function drawAxes(x, y, width) {
  const floor = PLOT.height - PLOT.bottom;
  const rule = (name, at) =>
    svg("line", { class: name, x1: PLOT.left, x2: width - PLOT.right, y1: at, y2: at });
  return [
    y.ticks.map((value) => [
      rule("grid", y.at(value)),
      svg("text", { class: "y", x: PLOT.left - 8, y: y.at(value) }, y.show(value)),
    ]),
    rule("axis", floor),
    x.ticks.map((value) => [
      svg("line", { class: "axis", x1: x.at(value), x2: x.at(value), y1: floor, y2: floor + 4 }),
      svg("text", { class: "x", x: x.at(value), y: floor + 17 }, showTick(value)),
    ]),
    svg("text", { class: "title", x: (PLOT.left + width - PLOT.right) / 2, y: PLOT.height - 4 }, x.title),
  ];
}

function placePoints(line, points, x, y) {
  return points.filter(([, value]) => y.takes(value))
    .map(([step, value]) => ({ step, value, x: x.ofStep(line.run, step), y: y.at(value) }));
}

function drawLine(line, placed, x, y) {
  const { means, not_finite } = line.curve;
  const through = (name, points) => svg("polyline", {
    class: name,
    points: points.map((point) => `${point.x.toFixed(2)},${point.y.toFixed(2)}`).join(" "),
  });
  return svg("g", { class: "line", style: `color:${line.color}`, "data-label": line.label },
    through(means ? "values faint" : "values", placed),
    means && through("means", placePoints(line, means, x, y)),
    placed.length <= MOST_DOTS && placed.map((at) => svg("circle", { cx: at.x, cy: at.y, r: 2.5 })),
    not_finite.map((step) =>
      svg("path", { class: "not-finite", d: `M${x.ofStep(line.run, step) - 4} 2l8 8m0 -8l-8 8` })));
}

function drawRestarts(run, x) {
  const steps = new Set(run.restarts.map(({ step }) => step));
  return [...steps].map((step) => x.ofStep(run, step)).map((at) => svg("line", {
    class: "restart", style: `color:${run.color}`,
    x1: at, x2: at, y1: PLOT.top, y2: PLOT.height - PLOT.bottom,
  }));
}

// Of the points within a few pixels the one at the pointer's height, so that a spike can be read.
function nearest(placed, x, y) {
  const distance = (point) => Math.max(Math.abs(point.x - x), 2) * 1e4 + Math.abs(point.y - y);
  return placed.reduce((a, b) => (distance(b) < distance(a) ? b : a), placed[0]);
}

function followPointer(picture, lines, placed, show) {
  const marks = picture.appendChild(svg("g"));
  const point = (event) => {
    const box = picture.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const found = lines.map((line, i) => ({ ...line, at: nearest(placed[i], x, y) }))
      .filter(({ at }) => at);
    const shown = found.toSorted((a, b) => Math.abs(a.at.y - y) - Math.abs(b.at.y - y))
      .slice(0, MOST_IN_TOOLTIP);
    marks.replaceChildren(...shown.map(({ at, color }) =>
      svg("circle", { class: "pointed", cx: at.x, cy: at.y, r: 4.5, style: `fill:${color}` })));
    const rows = found.filter((each) => shown.includes(each)).map(({ label, color, at }) =>
      html("tr", {}, html("td", {}, swatch(color), label), html("th", {}, show(at.value)),
        html("td", { class: "quiet" }, `step ${showCount(at.step)}`)));
    if (rows.length) showTooltip(event, html("table", {}, rows));
  };
  picture.addEventListener("pointermove", point);
  picture.addEventListener("pointerdown", point);
  picture.addEventListener("pointerleave", () => {
    marks.replaceChildren();
    hideTooltip();
  });
}

// `kind` is {title, unit, fromZero, isShare}. The axes also fit `peers`, the lines of the charts
// that this one is compared with.
function chart(kind, lines, peers = lines) {
  const runsOf = (some) => [...new Set(some.map(({ run }) => run))];
  const draw = (width) => {
    const x = horizontalScale(runsOf(peers), width);
    const y = verticalScale(peers, kind);
    const placed = lines.map((line) => placePoints(line, line.curve.points, x, y));
    const picture = svg("svg", { width, height: PLOT.height, role: "img", "aria-label": kind.title },
      drawAxes(x, y, width), runsOf(lines).map((run) => drawRestarts(run, x)),
      lines.map((line, i) => drawLine(line, placed[i], x, y)));
    followPointer(picture, lines, placed, kind.isShare ? showShare : (value) => showNumber(value, 6));
    return picture;
  };
  const lost = lines.reduce((sum, line) => sum + line.curve.not_finite_count, 0);
  return html("figure", {},
    html("figcaption", {}, html("b", {}, kind.title), kind.unit && html("span", {}, kind.unit),
      lost > 0 && html("span", { class: "alarm" }, `✕ ${showCount(lost)} not finite`)),
    drawing(draw), legend(lines));
}
