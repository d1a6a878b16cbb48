// The summary, the restarts and the settings.

const runName = (run) => [swatch(run.color), html("bdi", {}, run.label)];
const curveOf = (run, name) => run.curves.find((curve) => curve.name === name);

function showSetting(value) {
  if (value === undefined || value === null) return "not set";
  return typeof value === "string" ? value : JSON.stringify(value);
}

function headlineFigures(run) {
  const { seconds, speed, idle_share, skipped } = run.totals;
  const [loss, heldOut] = [curveOf(run, "loss"), curveOf(run, "val_loss")];
  const best = heldOut && smallest(heldOut.points.map(([, value]) => value));
  const unit = curveOf(run, "examples_per_second") ? "examples" : "tokens";
  return [
    loss && ["Last loss", showNumber(loss.last[1])],
    heldOut && ["Validation loss", showNumber(heldOut.last[1])],
    speed > 0 && ["Throughput", showTick(Number(speed.toPrecision(3))), ` ${unit}/s`],
    seconds > 0 && ["Training time", showDuration(seconds)],
    idle_share !== null && ["Stages idle", showShare(idle_share)],
    run.state && ["Restarts", showCount(run.restart_count)],
    best < (heldOut?.last[1] ?? Infinity) && ["Best validation", showNumber(best)],
    skipped > 0 && ["Skipped steps", showCount(skipped)],
  ].filter(Boolean);
}

function summary(run) {
  const { steps, "pipeline.stages": stages, "pipeline.schedule": schedule, tasks } = run.settings;
  const facts = [
    `step ${showCount(run.totals.step)}${steps ? ` of ${showCount(steps)}` : ""}`,
    tasks ? `${tasks} tasks` : stages && `${stages} stage${stages > 1 ? "s" : ""}, ${schedule}`,
    run.began && `begun ${showMoment(run.began)}`,
  ];
  return html("article", { class: "run" },
    html("header", {}, html("h3", {}, runName(run)),
      run.state && html("span", { class: `state ${run.state}` }, run.state)),
    html("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    html("dl", {}, headlineFigures(run).map(([name, value, unit]) =>
      html("div", {}, html("dt", {}, name), html("dd", {}, value, unit && html("small", {}, unit))))),
    [run.cause, ...run.notes].map((note) => note && html("p", { class: "alarm" }, note)));
}

const table = (heads, rows) =>
  html("div", { class: "table" }, html("table", {},
    html("thead", {}, html("tr", {}, heads.map((head) => html("th", {}, head)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))))));

function explainRestart({ after, cause, changes }) {
  const usual = {
    finished: "It had finished, and was given more steps",
    stopped: "It was stopped on request",
    interrupted: "It ended with no record: it was killed, or its machine was lost",
  };
  return [
    cause ?? usual[after],
    Object.entries(changes).map(([name, values]) =>
      html("div", { class: "quiet" }, `${name}: ${values.map(showSetting).join(" → ")}`)),
  ];
}

function restarts(runs) {
  const rows = runs.flatMap((run) => run.restarts.map((restart) => [
    runName(run), showMoment(restart.time), showCount(restart.reached), showCount(restart.step),
    explainRestart(restart),
  ]));
  const all = runs.reduce((sum, run) => sum + run.restart_count, 0);
  return rows.length > 0 && [
    table(["Run", "When", "Had reached step", "Went on from", "Why"], rows),
    all > rows.length && html("p", { class: "quiet" }, `The last ${rows.length} of ${all}.`),
  ];
}

function settings(runs) {
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.settings)))].sort();
  const rows = names.map((name) => [name, ...runs.map((run) => showSetting(run.settings[name]))]);
  const differs = ([, ...values]) => new Set(values).size > 1;
  const different = rows.filter((row) => row[0] !== "name" && differs(row));
  const shared = rows.filter((row) => !differs(row)).map((row) => row.slice(0, 2));
  return rows.length > 0 && [
    different.length > 0 && table(["Differs", ...runs.map(runName)], different),
    html("details", {},
      html("summary", {}, `${shared.length} settings${runs.length > 1 ? " are the same" : ""}`),
      table(["Key", "Value"], shared)),
  ];
}
