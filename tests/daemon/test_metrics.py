"""/metrics, as the official Prometheus parser reads it."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import WAIT_TIMEOUT


@pytest.fixture
def scrape(home):
    def scraping(token=None, method="GET", **headers):
        url = home.status()["daemon"]["http"].replace("/mcp", "/metrics")
        headers |= {"authorization": f"Bearer {token}"} if token else {}
        return httpx.request(method, url, headers=headers, timeout=WAIT_TIMEOUT, trust_env=False)

    return scraping


def samples(response):
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    families = list(text_string_to_metric_families(response.text))
    assert all(family.type != "unknown" and family.documentation for family in families)
    return {
        (each.name, each.labels.pop("unit"), *each.labels.values()): each.value
        for family in families
        for each in family.samples
    }


def units_in(response):
    return {key[1] for key in samples(response)}


def test_metrics_count_what_happened(home, scrape):
    home.puppet(limits={"memory": "300M"})
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    client = home.client()
    for tool in "echo", "crash", "echo", "echo":
        client.call(f"p__{tool}")

    found = samples(scrape())
    assert found["mcpd_calls_total", "p", "ok"] == 3
    assert found["mcpd_calls_total", "p", "failed"] == 1
    assert found["mcpd_calls_total", "p", "error"] == 0
    assert found["mcpd_unit_restarts_total", "p"] == 1
    assert found["mcpd_unit_memory_limit_bytes", "p"] == 300 << 20
    assert [k[2] for k, v in found.items() if k[0] == "mcpd_unit_state" and v] == ["running"]
    buckets = {float(k[2]): v for k, v in found.items() if k[0].endswith("_bucket")}
    assert [buckets[bound] for bound in sorted(buckets)] == sorted(buckets.values())
    assert buckets[float("inf")] == found["mcpd_call_duration_seconds_count", "p"] == 4
    assert found["mcpd_call_duration_seconds_sum", "p"] > 0


def test_metrics_need_a_token_and_show_only_its_view(home, scrape):
    for name in "abc":
        home.puppet(name)
    home.settings(http={"listen": "127.0.0.1:0"}, profiles={"two": {"units": ["a", "b"]}})
    every, one, two = (
        home.run("token", "create", *words).split()[0]
        for words in (["every"], ["one", "--unit", "c"], ["two", "--profile", "two"])
    )
    assert scrape().status_code == scrape("mcpd_wrong").status_code == 401
    assert scrape(every, origin="http://example.org").status_code == 403
    assert scrape(every, "POST").status_code == 405
    assert [units_in(scrape(token)) for token in (every, one, two)] == [{*"abc"}, {"c"}, {*"ab"}]


def test_a_name_cannot_forge_a_metric(home, scrape):
    name = 'x\\"} 1\nforged{unit="y\x1b[2J\u202e'
    home.unit(name, command=["cat"])
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    response = scrape()
    assert units_in(response) == {'x\\"} 1\nforged{unit="y\\u001b[2J\\u202e'}
    assert all(line.startswith(("# ", "mcpd_")) for line in response.text.splitlines())
