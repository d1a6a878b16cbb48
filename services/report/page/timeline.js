// The ranks' spans, as excerpt.h describes them. All runs share one scale of time.

const LANES = { left: 78, right: 8, stage: 26, call: 8, gap: 12, axis: 36 };
const SPAN_STYLES = [
  { label: "forward", color: "var(--forward)", names: /^(forward|recompute)/ },
  { label: "backward", color: "var(--backward)", names: /^backward/ },
  { label: "evaluation", color: "var(--evaluate)", names: /^evaluate/ },
  { label: "wait", color: "var(--wait)", names: /^wait/ },
  { label: "pull", color: "var(--pull)", names: /^pull/ },
  { label: "commit", color: "var(--commit)", names: /commit$/ },
  { label: "push or step", color: "var(--step)", names: /./ },
];

function readSpans(rank) {
  return rank.spans.map(([name, isStage, began, duration, details]) => ({
    name, began, duration, details,
    lane: isStage ? 0 : name === "pull" ? 1 : 2,
    style: SPAN_STYLES.find(({ names }) => names.test(name)),
  }));
}

// In microseconds: the stretch's length, the middle of its training, and a view of a few steps.
function measureStretch(ranks) {
  const length = largest(ranks.flat().map((span) => span.began + span.duration));
  const passes = ranks[0].filter((span) => span.name === "backward");
  if (passes.length < 2) return { length, middle: length / 2, shown: length };
  const gaps = passes.slice(1).map((span, i) => span.began - passes[i].began);
  const aPass = gaps.reduce((a, b) => a + b) / gaps.length;
  const aStep = passes.length / new Set(passes.map((span) => span.details.step)).size;
  const shown = Math.min(aPass * Math.max(3 * aStep, 12), length);
  return { length, middle: passes[passes.length >> 1].began, shown };
}

function describeSpan(span) {
  const rows = Object.entries({ ...span.details, took: showDuration(span.duration / 1e6) });
  return [
    html("b", {}, swatch(span.style.color), span.name),
    html("table", {}, rows.map(([name, value]) =>
      html("tr", {}, html("td", {}, name.replaceAll("_", " ")), html("th", {}, `${value}`)))),
  ];
}

function drawSpan(span, top, at, width) {
  const left = Math.max(at(span.began), LANES.left);
  const right = Math.min(at(span.began + span.duration), width - LANES.right);
  if (right < left) return null;
  const y = span.lane ? top + LANES.stage + 2 + (span.lane - 1) * (LANES.call + 1) : top;
  const number = span.style.label === "wait" ? "" : `${span.details.micro_batch ?? ""}`.slice(-2);
  const shape = svg("g", { class: "span" },
    svg("rect", {
      x: left, y, width: Math.max(right - left - 0.6, 0.7), rx: 2,
      height: span.lane ? LANES.call : LANES.stage, style: `fill:${span.style.color}`,
    }),
    right - left > 15 && svg("text", { x: (left + right) / 2, y: y + LANES.stage / 2 }, number));
  for (const name of ["pointermove", "pointerdown"])
    shape.addEventListener(name, (event) => showTooltip(event, ...describeSpan(span)));
  shape.addEventListener("pointerleave", hideTooltip);
  return shape;
}

function drawLanes(names, ranks, from, shown, width) {
  const at = (time) => LANES.left + ((width - LANES.left - LANES.right) * (time - from)) / shown;
  const pitch = LANES.stage + 2 * LANES.call + 3 + LANES.gap;
  const floor = pitch * ranks.length - LANES.gap + 4;
  const [unit, seconds] = timeUnit(shown / 1e6);
  const size = 1e6 * seconds;
  const ticks = roundValues(from / size, (from + shown) / size, Math.max(width / 110, 2));
  return svg("svg", { width, height: floor + LANES.axis, role: "img", "aria-label": "Timeline" },
    ticks.map((tick) => [
      svg("line", { class: "grid", x1: at(tick * size), x2: at(tick * size), y1: 0, y2: floor }),
      svg("text", { class: "x", x: at(tick * size), y: floor + 14 }, showTick(tick)),
    ]),
    svg("text", { class: "title", x: (LANES.left + width) / 2, y: floor + 31 }, `time (${unit})`),
    ranks.map((spans, i) => [
      names[i].split(" of ").map((part, row) =>
        svg("text", { class: "y", x: LANES.left - 8, y: i * pitch + 13 + 14 * row }, part)),
      spans.map((span) => drawSpan(span, i * pitch, at, width)),
    ]));
}

function slider(label, limits, move) {
  const input = html("input", { type: "range", step: "any", ...limits });
  input.addEventListener("input", () => move(input.valueAsNumber));
  return html("label", {}, label, input);
}

function timelines(runs) {
  const traced = runs.map((run) => ({ run, ranks: run.timeline.map(readSpans) }))
    .filter(({ ranks }) => ranks.flat().length)
    .map((each) => ({ ...each, ...measureStretch(each.ranks) }));
  if (!traced.length) return null;
  const usual = Math.max(largest(traced.map(({ shown }) => shown)), 1);
  let [zoom, shift] = [0, 0];
  const holders = traced.map(({ run, ranks, length, middle }) => drawing((width) => {
    const shown = usual * Math.min(width / 800, 1) * 2 ** -zoom;
    const center = middle + shift * (shift < 0 ? middle : length - middle);
    const from = Math.max(Math.min(center - shown / 2, length - shown), 0);
    return drawLanes(run.timeline.map(({ name }) => name), ranks, from, shown, width);
  }));
  const update = (change) => (value) => {
    change(value);
    redraw(holders);
  };
  return html("figure", { class: "timeline" },
    html("div", { class: "controls" }, legend(SPAN_STYLES),
      slider("Zoom", { min: -4, max: 4, value: 0 }, update((value) => (zoom = value))),
      slider("Position", { min: -1, max: 1, value: 0 }, update((value) => (shift = value)))),
    traced.map(({ run }, i) => [runs.length > 1 && html("h3", {}, runName(run)), holders[i]]));
}
