"""The admin routes that search the calls and page through the runs, on each kind of store."""

import pytest

from tests.support.records import Lab, admin


@pytest.mark.stores
@pytest.mark.slow
def test_calls_and_runs_are_searched_in_any_case_and_each_run_counts_its_outcomes(site):
    site.manifest({"lab": Lab(site, "lab").entry})
    gateway = site.launch()
    gateway.connect(route="/mcp?run=Nightly_1").call("lab_ticket")
    client = gateway.connect(route="/mcp?run=nightly-2")
    for city in ("Oslo", "Atlantis", "Atlantis"):
        client.call("lab_forecast", city=city)

    found = {text: len(admin(gateway, "calls", search=text)) for text in ("FORECAST", "no SUCH city", "%", "*")}
    assert found == {"FORECAST": 3, "no SUCH city": 2, "%": 0, "*": 0}
    first, second = (admin(gateway, "run-summaries", search="NIGHT", limit=1, offset=offset) for offset in (0, 1))
    assert (first["total"], first["runs"][0]["outcomes"]) == (2, {"ok": 1, "caller_error": 2})
    assert second["runs"] == admin(gateway, "run-summaries", search="y_")["runs"]
    assert second["runs"][0]["label"] == "Nightly_1"
