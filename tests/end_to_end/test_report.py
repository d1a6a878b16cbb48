"""The page, as a browser shows it."""

import json
import math
import shutil
import signal

import pytest

from tests.end_to_end.browser import Browser
from tests.end_to_end.ranks import await_steps, last_step

NASTY = """<script>window.ran=1<!--"'&amp;<img src=x onerror=window.ran=1>"""
CLOSING = "</script><script>window.ran=1</script>"

READ_CHART = """(title => {
  const figure = [...document.querySelectorAll("figure")]
    .find((each) => each.querySelector("b")?.textContent === title);
  figure.scrollIntoView();
  const all = (selector, read) => [...figure.querySelectorAll(selector)].map(read);
  const ticks = (axis) => all(`text.${axis}`, (t) => [t.textContent, +t.getAttribute(axis)]);
  const lines = all(".line", (line) =>
    [line.dataset.label, [...line.querySelector(".values").points].map((p) => [p.x, p.y])]);
  const { x, y } = figure.querySelector("svg").getBoundingClientRect();
  return { x: ticks("x"), y: ticks("y"), lines: Object.fromEntries(lines), corner: [x, y] };
})"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    started = Browser(program, tmp_path_factory.mktemp("browser"))
    yield started
    started.close()


def show(weighpoint, browser, *runs, **window):
    result = weighpoint.run("report", *runs, "--out=page.html")
    url = (weighpoint.folder / "page.html").as_uri()
    browser.open(url, **window)
    assert browser.texts("h1") == ["Weighpoint report"], browser.complaints()
    assert not browser.complaints()
    assert browser.requests() == [url]
    assert browser.evaluate("window.ran") is None
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return result


class Chart:
    """Reads values off a drawn chart as a person does: by the labels on its axes."""

    def __init__(self, browser, title, logarithmic=False):
        self.browser, self.logarithmic = browser, logarithmic
        self.drawn = browser.evaluate(f"{READ_CHART}({json.dumps(title)})")

    def _axis(self, name):
        def number(text):
            for unit, power in {",": "", "K": "e3", "M": "e6", "%": "e-2"}.items():
                text = text.replace(unit, power)
            return math.log(float(text)) if self.logarithmic and name == "y" else float(text)

        (low, start), *_, (high, end) = ((number(text), at) for text, at in self.drawn[name])
        return lambda pixel: low + (pixel - start) * (high - low) / (end - start)

    def assert_shows(self, label, points):
        x, y = self._axis("x"), self._axis("y")
        drawn = self.drawn["lines"][label]
        assert len(drawn) == len(points) > 0
        for (across, up), (step, value) in zip(drawn, points, strict=True):
            assert x(across - 0.02) <= step <= x(across + 0.02)
            assert y(up + 0.02) <= (math.log(value) if self.logarithmic else value) <= y(up - 0.02)

    def hover(self, point):
        self.browser.point_at(*(a + b for a, b in zip(self.drawn["corner"], point, strict=True)))
        return self.browser.texts("#tooltip:not([hidden]) tr > *")


def column(lines, name, stage=None):
    figures = ((line["step"], line if stage is None else line["stages"][stage]) for line in lines)
    return [(step, each[name]) for step, each in figures if each.get(name) is not None]


def press(browser, text):
    buttons = "[...document.querySelectorAll('button')]"
    browser.evaluate(f"{buttons}.find((each) => each.textContent === '{text}').click()")


def test_runs_side_by_side_show_their_files_values_and_their_names_as_text(weighpoint, browser):
    job = ["steps=20", "eval_every=5", "gap_every=2", "lr_schedule={type: cosine}"]
    weighpoint.train(*job, f"out={json.dumps(NASTY)}")
    weighpoint.train(*job, "pipeline.schedule=sync", "out=sync", f"name={json.dumps(CLOSING)}")

    show(weighpoint, browser, NASTY, "sync")

    assert browser.texts(".run h3") == [NASTY, "sync"]
    assert browser.evaluate("document.title").startswith(NASTY)
    assert browser.texts(".state") == ["finished", "finished"]
    assert "pipeline.scheduleasyncsync" in browser.texts("section > .table tr")
    assert "seed0" in browser.texts("details tr")
    for run in (NASTY, "sync"):
        metrics, statistics = weighpoint.metrics(run), weighpoint.metrics(run, "statistics.jsonl")
        Chart(browser, "Training loss").assert_shows(run, column(metrics, "loss"))
        Chart(browser, "Validation loss").assert_shows(run, column(metrics, "val_loss"))
        Chart(browser, "Throughput").assert_shows(run, column(metrics, "tokens_per_second"))
        Chart(browser, "Learning rate").assert_shows(run, column(statistics, "lr"))
        for stage in range(2):
            for title, name in (("Gradient norm", "grad_norm"), ("Gap", "gap")):
                chart = Chart(browser, f"{title}: {run}")
                chart.assert_shows(f"stage {stage}", column(statistics, name, stage))
    chart = Chart(browser, "Training loss")
    *_, label, value, step = chart.hover(chart.drawn["lines"]["sync"][6])
    assert (label, step) == ("sync", "step 7")
    assert float(value) == pytest.approx(metrics[6]["loss"], rel=1e-5)
    assert browser.texts(".timeline text.y") == ["stage 0", "stage 1"] * 2
    assert len(browser.texts(".timeline .span")) > 20
    press(browser, "Logarithmic")
    Chart(browser, "Training loss", logarithmic=True).assert_shows("sync", column(metrics, "loss"))
    press(browser, "By time")
    assert browser.texts("text.title")[0].startswith("training time")
    assert not browser.complaints()

    show(weighpoint, browser, "sync", width=340, scheme="dark")
    assert f"name{CLOSING}" in browser.texts("details tr")


def test_restarts_are_told_with_their_steps_and_causes(weighpoint, browser):
    def count_starts():
        return sum(each["event"] == "start" for each in weighpoint.metrics(file="events.jsonl"))

    training = weighpoint.start_training("commit_every=5", until_step=12)
    weighpoint.run("report", "run")
    killed = weighpoint.signal("--rank 0", "KILL")
    weighpoint.wait_until(lambda: count_starts() == 2)
    training.send_signal(signal.SIGSTOP)  # so that nobody records the writer's death
    weighpoint.signal("--rank 1", "KILL")
    training.kill()
    weighpoint.wait_until(lambda: not weighpoint.processes())
    browser.open((weighpoint.folder / "run/report.html").as_uri())
    assert browser.texts(".state") == ["running"]

    for name in ("metrics", "statistics", "events"):
        with open(weighpoint.folder / f"run/{name}.jsonl", "a") as file:
            file.write('{"step": 99999999, "loss": 1.2')
    reached = last_step(weighpoint)
    assert not show(weighpoint, browser, "run").stderr
    assert browser.texts(".state") == ["interrupted"]
    assert browser.texts(".run p")[0].startswith(f"step {reached:,} of")

    training = weighpoint.start("train", "job.yaml", "steps=1e8")
    await_steps(weighpoint, 3, training)
    training.terminate()
    weighpoint.finish(training, status=1)
    stopped = last_step(weighpoint)
    weighpoint.train(f"steps={stopped + 3}", "pipeline.stages=1")
    show(weighpoint, browser, "run")

    cells = browser.texts("section > .table td")
    healed, resumed, recut = (cells[first + 2 : first + 5] for first in range(0, len(cells), 5))
    assert f"stage 0 (process {killed}) was killed by signal 9" in healed[2]
    assert int(resumed[1].replace(",", "")) % 5 == 0 and resumed[0] == f"{reached:,}"
    assert "no record" in resumed[2]
    assert recut[:2] == [f"{stopped:,}"] * 2
    assert "on request" in recut[2] and "pipeline.stages: 2 → 1" in recut[2]
    assert browser.texts(".timeline text.y") == ["stage 0"]


def test_tasks_have_curves_of_their_own(weighpoint, browser):
    task = {"data": {"text": "text.txt"}, "components": ["in", "shared", "out"]}
    job = {"out": "run", "model": {"layers": 1, "width": 16, "heads": 2, "context": 16}}
    job |= {"tasks": {"a": task, "b": task | {"rank": 1}}, "steps": 5, "device": "cpu"}
    (weighpoint.folder / "job.yaml").write_text(json.dumps(job))
    weighpoint.train("micro_batch=2", "eval_batches=1", "threads=1")
    # A job refuses such a name, but a report may be of anybody's files.
    name = NASTY + CLOSING
    path = weighpoint.folder / "run/metrics.jsonl"
    path.write_text(path.read_text().replace('/b"', "/" + json.dumps(name)[1:]))

    show(weighpoint, browser, "run")

    browser.evaluate("document.querySelector('section').remove()")
    for label in ("a", name):
        losses = column(weighpoint.metrics(), f"loss/{label}")
        Chart(browser, "Training loss").assert_shows(label, losses)
    assert name in browser.texts(".legend li")
    assert browser.texts(".timeline text.y") == ["rank 0", "rank 1"]


def test_a_long_run_is_thinned_and_keeps_what_stands_out(weighpoint, browser):
    odd = {77_777: "9.5", 123_457: "0.25", 150_001: "null", 150_002: "NaN", 160_000: "oops"}
    (weighpoint.folder / "run").mkdir()
    with open(weighpoint.folder / "run/metrics.jsonl", "w") as file:
        for step in range(1, 200_001):
            print(f'{{"step": {step}, "loss": {odd.get(step, 2 + step % 7 / 10)}}}', file=file)

    result = show(weighpoint, browser, "run")

    assert (weighpoint.folder / "page.html").stat().st_size < 100_000
    chart = Chart(browser, "Training loss")
    heights = sorted(chart.drawn["lines"]["run"], key=lambda point: point[1])
    assert chart.hover(heights[0]) == ["run", "9.5", "step 77,777"]
    assert chart.hover(heights[-1]) == ["run", "0.25", "step 123,457"]
    damage, lost = browser.texts(".alarm")
    assert "line 160000" in damage and damage in result.stderr
    assert lost == "✕ 2 not finite"


@pytest.mark.parametrize(
    "content", ["", '{"step": 1, "loss": null}\n', '{"step": 1, "loss": 0, "constructor": 1e308}\n']
)
def test_a_run_with_next_to_nothing_has_a_page(weighpoint, browser, content):
    (weighpoint.folder / "run").mkdir()
    (weighpoint.folder / "run/metrics.jsonl").write_text(content)
    show(weighpoint, browser, "run")
    assert browser.texts(".run p") == [f"step {len(content.splitlines())}"]


def test_mistakes_are_named_and_replace_nothing(weighpoint):
    (weighpoint.folder / "run").mkdir()
    metrics = weighpoint.folder / "run/metrics.jsonl"
    metrics.write_text(content := '{"step": 1, "loss": 2}\n')

    assert "name a run" in weighpoint.run("report", status=2).stderr
    assert "'nope' is not a run" in weighpoint.run("report", "run", "nope", status=2).stderr
    assert "not a report" in weighpoint.run("report", "run", "--out", metrics, status=1).stderr
    assert "not a trace" in weighpoint.run("report", "run", "--trace", metrics, status=1).stderr
    assert "no spans" in weighpoint.run("report", "run", "--trace=t.json", status=1).stderr
    assert "cannot write" in weighpoint.run("report", "run", "--out=no/page", status=1).stderr

    assert metrics.read_text() == content
    assert not list(weighpoint.folder.glob("t.json*"))


def test_a_dash_is_standard_output(weighpoint):
    weighpoint.train()
    page = weighpoint.run("report", "run", "--out", "-", "--trace=trace.json").stdout
    assert page.lower().startswith("<!doctype html>") and page.endswith("</html>\n")
    trace = json.loads(weighpoint.run("report", "run", "--trace", "-").stdout)
    assert trace == json.loads((weighpoint.folder / "trace.json").read_text())
    assert "only one" in weighpoint.run("report", "run", "--out=-", "--trace=-", status=2).stderr
    assert not (weighpoint.folder / "-").exists()
