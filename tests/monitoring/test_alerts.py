"""The example alerts, judged by Prometheus and its promtool."""

import json
import re
import subprocess
import urllib.error

import numpy as np
import pytest
import yaml

import weighpoint as wp
from tests.end_to_end.conftest import ROOT
from tests.monitoring.scraping import (
    ANY_PORT,
    DOCUMENTED,
    HAS_PROMTOOL,
    fetch,
    free_port,
    promtool,
    url_of,
)

PATH = ROOT / "deploy/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(PATH.read_text())["groups"][0]["rules"]}

# An hour of each metric, by the minute: where all is well, and where the alert is due.
CASES = {
    "JobStalled": {"worker_step": ("0+1x9 10x50", "5x60"), "worker_final_step": ("10x60", "10x60")},
    "LossNotFinite": {"job_loss": ("2x60", "NaN " * 61)},
    "StepsSkipped": {"component_skipped_steps_total": ("7x60", "0+1x60")},
    "JobKeepsHealing": {"worker_heals_total": ("0x50 1x10", "0+1x60")},
    "ProcessKeepsRestarting": {"process_start_time_seconds": ("1x50 2x10", "0+60x60")},
    "WorkerMostlyIdle": {
        "worker_idle_seconds_total": ("0+10x60", "0+50x60"),
        "worker_busy_seconds_total": ("0+50x60", "0+10x60"),
    },
    "CommitFailing": {"component_commit_failed": ("0x58 1 1", "1x60")},
    "WorkAtRisk": {"component_at_risk_seconds": ("300x60", "0+60x60")},
    "CopyBehind": {"copy_lag_seconds": ("5x60", "0x60"), "copy_healthy": ("1x60", "0x60")},
    "DiskNearlyFull": {
        "service_disk_free_bytes": ("50x60", "5x60"),
        "service_disk_bytes": ("100x60", "100x60"),
    },
    "MemoryNearlyFull": {
        "process_resident_memory_bytes": ("75x60", "99x60"),
        "process_memory_limit_bytes": ("100x60", "100x60"),
    },
    "CallsFailing": {'server_call_failures_total{code="data_loss"}': ("3x60", "0x55 1x5")},
}


def test_the_alerts_name_metrics_that_exist():
    assert set(re.findall(r"weighpoint_\w+", PATH.read_text())) <= DOCUMENTED.keys()


def make_case(name, metrics, is_due):
    series = [{"series": f"weighpoint_{key}", "values": v[is_due]} for key, v in metrics.items()]
    firing = f'count(ALERTS{{alertname="Weighpoint{name}", alertstate="firing"}})'
    check = {"expr": firing, "eval_time": "60m", "exp_samples": [{"value": 1}] * is_due}
    return {"name": name, "interval": "1m", "input_series": series, "promql_expr_test": [check]}


@pytest.mark.skipif(not HAS_PROMTOOL, reason="promtool is not on the PATH")
def test_each_alert_fires_when_it_is_due_and_only_then(tmp_path):
    assert {f"Weighpoint{name}" for name in CASES} == RULES.keys()
    cases = [make_case(*case, is_due) for case in CASES.items() for is_due in (False, True)]
    (tmp_path / "cases.yaml").write_text(json.dumps({"rule_files": [str(PATH)], "tests": cases}))
    promtool("check", "rules", PATH)
    promtool("test", "rules", tmp_path / "cases.yaml")


def test_prometheus_loads_the_alerts_and_scrapes_a_service(weighpoint):
    process, address = weighpoint.serve(ANY_PORT)
    name = 'a"b\\c\n} größe'
    with wp.connect(address) as service:
        service.create(name, {"w": np.ones(3, np.float32)})
    job = {"job_name": "w", "static_configs": [{"targets": [url_of(process).split("/")[2]]}]}
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(PATH)],
        "scrape_configs": [job],
    }
    (weighpoint.folder / "prometheus.yml").write_text(json.dumps(config))
    web = f"127.0.0.1:{free_port()}"
    words = ["prometheus", f"--web.listen-address={web}", "--log.level=error"]
    prometheus = subprocess.Popen(words, cwd=weighpoint.folder)
    weighpoint.started.append(prometheus)

    def query():
        assert prometheus.poll() is None
        try:
            answer = fetch(f"http://{web}/api/v1/query?query=weighpoint_component_parameters")
        except urllib.error.URLError:  # it is starting
            return []
        return json.loads(answer)["data"]["result"]

    weighpoint.wait_until(query)
    assert [(each["metric"]["component"], each["value"][1]) for each in query()] == [(name, "3")]
    (group,) = json.loads(fetch(f"http://{web}/api/v1/rules"))["data"]["groups"]
    assert {rule["name"] for rule in group["rules"]} == RULES.keys()
