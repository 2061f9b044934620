"""What `rowmill serve` tells Prometheus and probes."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from registry.operations import removal
from registry.state.processes import ThisProcess
from rowmill.launch.local import free_port
from tests.harness import until
from tests.harness.sites import ROWMILL


def samples(text):
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.mark.system
def test_metrics_are_true_and_their_series_bounded(new_site):
    site = new_site()
    pipe = site.pipe(10, budget={"calls": 100})
    site.configure(providers={"sim": {"prices": {pipe.model: {"input": 1, "output": 2}}}})
    worker, _ = site.start()
    pipe.insert(2, "'row 1'")
    pipe.behave({"contains": "row 2", "fault": "refusal"})
    name, stats = pipe.name, pipe.run().stats

    found = samples(site.metrics())
    expected = {
        ("rowmill_rows_written_total", name): 11,
        ("rowmill_calls_saved_total", name): 2,
        ("rowmill_model_calls_total", "ok", name): 9,
        ("rowmill_model_calls_total", "refused", name): 1,
        ("rowmill_model_tokens_total", "input", name): stats["input_tokens"],
        ("rowmill_spend_usd_total", name): (stats["input_tokens"] + 2 * stats["output_tokens"]) / 1e6,
        ("rowmill_model_call_seconds_count", name): 10,
        ("rowmill_dead_letters", name, "call"): 1,
        ("rowmill_budget_used_ratio", "day", name, "pipeline", "calls"): 0.1,
        ("rowmill_pipeline_status", name, "running"): 1,
        ("rowmill_pipeline_status", name, "paused"): 0,
        ("rowmill_queue_rows", name, "computing"): 0,
        ("rowmill_lag_seconds", name): 0,
        ("rowmill_workers",): 1,
    }
    assert {key: found[key] for key in expected} == expected

    for _ in range(50):
        with site.db.transaction() as tx:
            member = ThisProcess("worker", site.settings)
            member.report(tx, None)
            member.leave(tx)
    site.stop(worker)
    pipe.insert(1)
    later = samples(site.metrics())
    assert later.keys() == found.keys()
    assert later["rowmill_workers",] == 0
    assert 0 < later["rowmill_lag_seconds", name] < samples(site.metrics())["rowmill_lag_seconds", name]

    removal.delete(site.db, "test", name)
    assert name not in site.metrics()


@pytest.mark.system
def test_serve_answers_probes_and_scrapes_also_while_its_servers_are_away(own_servers, new_site):
    site = new_site(servers=own_servers)
    port, metrics_port = free_port("127.0.0.1", 0), free_port("127.0.0.1", 0)
    serve = site.spawn(*ROWMILL, "serve", "--port", str(port), "--metrics-port", str(metrics_port))

    def get(port, path):
        try:
            return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=60)
        except httpx.ConnectError:
            return None

    assert until(lambda: get(port, "/readyz")).status_code == 200
    assert "rowmill_up 1" in get(metrics_port, "/metrics").text
    assert get(port, "/metrics").status_code == 303
    assert "cannot listen" in site.cli("serve", "--port", port, code=1).stderr

    own_servers.postgres.stop()
    assert get(port, "/healthz").status_code == 200
    assert get(port, "/readyz").json() == {"status": "failing", "postgresql": "failing", "redis": "ok"}
    assert "rowmill_up 0" in get(metrics_port, "/metrics").text
    own_servers.postgres.start()
    assert get(port, "/readyz").status_code == 200
    site.stop(serve)
