// Puts the page together.

const readData = (name) => JSON.parse(document.getElementById(name).textContent);
const RUN_COLORS = 7; // in style.css

// Past the palette's end its colours come again, each time nearer to the page's.
const runColor = (index) => `color-mix(in oklab, var(--color-${index % RUN_COLORS}) ` +
  `${100 - 28 * (Math.floor(index / RUN_COLORS) % 3)}%, var(--card))`;

// Stages are in an order, so their colours are too, and are never taken for a run's.
const stageColor = (stage, count) =>
  `color-mix(in oklch, var(--first-stage), var(--last-stage) ${(100 * stage) / (count - 1 || 1)}%)`;

// The figures that have one curve a run. Any other gets a chart under its own name.
const KINDS = new Map(Object.entries({
  loss: { title: "Training loss" },
  val_loss: { title: "Validation loss" },
  lr: { title: "Learning rate", fromZero: true },
  tokens_per_second: { title: "Throughput", unit: "tokens a second", fromZero: true },
  examples_per_second: { title: "Throughput", unit: "examples a second", fromZero: true },
}));
const STAGE_KINDS = {
  grad_norm: { title: "Gradient norm", unit: "before clipping", fromZero: true },
  gap: { title: "Gap", unit: "from the weights used to the true ones", fromZero: true },
  idle_share: { title: "Idle time", unit: "share of a step", fromZero: true, isShare: true },
};

const kindOf = (name) => KINDS.get(name) ?? { title: name };
const grid = (figures, name = "") =>
  figures.length > 0 && html("div", { class: `grid-of-figures ${name}` }, figures);

function curveNames(runs) {
  const curves = runs.flatMap((run) => run.curves).filter((curve) => curve.stage === undefined);
  return [...new Set(curves.map((curve) => curve.name))].filter((name) => name !== "elapsed");
}

function runCharts(runs) {
  const names = curveNames(runs).filter((name) => !name.includes("/"));
  const ordered = new Set([...[...KINDS.keys()].filter((name) => names.includes(name)), ...names]);
  return grid([...ordered].map((name) => chart(kindOf(name), runs
    .map((run) => ({ label: run.label, color: run.color, run, curve: curveOf(run, name) }))
    .filter(({ curve }) => curve))));
}

// A chart for each run, all with the same axes.
function sideBySide(runs, kind, linesOf) {
  const groups = runs.map(linesOf).filter((lines) => lines.length);
  const titled = (run) => (runs.length > 1 ? { ...kind, title: `${kind.title}: ${run.label}` } : kind);
  return groups.map((lines) => chart(titled(lines[0].run), lines, groups.flat()));
}

const rowsOrGrid = (runs, rows) =>
  runs.length > 1 ? rows.map((row) => grid(row, "row")) : grid(rows.flat(), "row");

function stageCharts(runs) {
  return rowsOrGrid(runs, Object.entries(STAGE_KINDS).map(([name, kind]) =>
    sideBySide(runs, kind, (run) => run.curves
      .filter((curve) => curve.name === name && curve.stage !== undefined)
      .sort((a, b) => a.stage - b.stage)
      .map((curve, i, all) =>
        ({ label: `stage ${curve.stage}`, color: stageColor(i, all.length), run, curve })))));
}

// A task's figures are called FIGURE/TASK.
function taskCharts(runs) {
  const names = curveNames(runs).filter((name) => name.includes("/"));
  const figures = new Set(names.map((name) => name.split("/")[0]));
  const tasks = [...new Set(names.map((name) => name.slice(name.indexOf("/") + 1)))].sort();
  return rowsOrGrid(runs, [...figures].map((figure) =>
    sideBySide(runs, kindOf(figure), (run) => tasks
      .map((task, i) =>
        ({ label: task, color: runColor(i), run, curve: curveOf(run, `${figure}/${task}`) }))
      .filter(({ curve }) => curve))));
}

function section(title, note, content) {
  return [content].flat().some(Boolean) && html("section", {}, html("h2", {}, title),
    note && html("p", { class: "quiet" }, note), content);
}

// A run goes by its folder's last part, unless another has that too.
function readRuns(report, curves) {
  const short = report.runs.map(({ folder }) => folder.split("/").findLast(Boolean));
  const isClear = (name) => name?.match(/[^.]/) && short.indexOf(name) === short.lastIndexOf(name);
  return report.runs.map((run, i) => ({
    ...run,
    settings: run.settings ?? {},
    label: isClear(short[i]) ? short[i] : run.folder,
    color: runColor(i),
    curves: curves[i],
  }));
}

function curvesNote(runs) {
  return [
    runs.some((run) => run.curves.some((curve) => curve.means)) &&
      "A strong line is the mean of neighbouring steps, and the faint one behind it their extremes.",
    runs.some((run) => run.restarts.length) && "Dashed lines are restarts.",
  ].filter(Boolean).join(" ");
}

const report = readData("report");
const runs = readRuns(report, readData("curves"));
document.title = `${runs.map((run) => run.label).join(", ")} · Weighpoint`;
document.body.append(tooltip, html("main", {},
  html("header", {},
    html("div", {}, html("h1", {}, "Weighpoint report"),
      html("p", { class: "quiet" }, showMoment(report.made))),
    html("div", { class: "controls" },
      choice("Horizontal axis", ["By step", "By time"], (i) => (view.byTime = i === 1)),
      choice("Vertical axis", ["Linear", "Logarithmic"], (i) => (view.logarithmic = i === 1)))),
  grid(runs.map(summary), "row"),
  section("Training", curvesNote(runs), runCharts(runs)),
  section("By task", "", taskCharts(runs)),
  section("Pipeline",
    "The last passes as they ran, each with its micro-batch's last digits. Under them are the " +
    "rank's calls to the service; a pull includes its wait for the version.", timelines(runs)),
  section("By stage", "", stageCharts(runs)),
  section("Restarts", "", restarts(runs)),
  section("Settings", "", settings(runs))));
redraw();
addEventListener("resize", () => redraw());
