"""Prometheus metrics, made from the gateway's state when they are asked for."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from toolscore.gateway.hub import Hub
from toolscore.gateway.status import server_statuses
from toolscore.protocol.messages import JsonObject
from toolscore.records.tally import BUCKET_SECONDS, Tally

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Snapshot(Collector):
    def __init__(self, hub: Hub, pending: int) -> None:
        self._metrics = [*_of_calls(hub.recorder.tally), *_of_servers(server_statuses(hub)), *_of_state(hub, pending)]

    def collect(self) -> Iterable[Metric]:
        return self._metrics

    def text(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, text: str, labels: str, values: Mapping[Any, float]
) -> Metric:
    family = kind(f"toolscore_{name}", text, labels=labels.split())
    for key, value in dict(values).items():
        family.add_metric(list(map(str, key)), value)
    return family


def _of_calls(tally: Tally) -> Iterator[Metric]:
    yield _family(CounterMetricFamily, "calls", "Tool calls.", "server tool outcome", tally.by_tool)
    yield _family(CounterMetricFamily, "agent_calls", "Tool calls.", "agent outcome", tally.by_agent)
    durations = HistogramMetricFamily("toolscore_call_duration_seconds", "Whole calls.", labels=["server", "tool"])
    for key, (*counts, seconds) in dict(tally.durations).items():
        bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
        durations.add_metric(key, list(zip(bounds, itertools.accumulate(counts), strict=True)), seconds)
    yield durations


def _of_servers(statuses: list[JsonObject]) -> Iterator[Metric]:
    states = {(each["name"], each["state"]): 1 for each in statuses}
    yield _family(GaugeMetricFamily, "server_state", "1 for the state that a server is in.", "server state", states)
    restarts = {(each["name"],): each["restarts"] for each in statuses}
    yield _family(CounterMetricFamily, "server_restarts", "Restarts after failures.", "server", restarts)
    withheld = {(each["name"],): len(each["changes"]) for each in statuses}
    yield _family(GaugeMetricFamily, "tools_changed", "Tools that differ from the lock file.", "server", withheld)


def _of_state(hub: Hub, pending: int) -> Iterator[Metric]:
    scores, recording = hub.recorder.scores, hub.recorder.state
    rows = scores.explained([tool for tool in hub.catalog.tools.values() if scores.has_evidence(tool)])
    by_tool = {(each["server"], each["name"]): each["score"] for each in rows}
    yield _family(GaugeMetricFamily, "tool_score", "From 0 to 100, for tools that were called.", "server tool", by_tool)
    yield _family(GaugeMetricFamily, "calls_running", "Calls that have not ended.", "", {(): len(hub.running)})
    yield _family(GaugeMetricFamily, "approvals_pending", "Calls and questions that wait.", "", {(): pending})
    yield _family(GaugeMetricFamily, "records_unsaved", "Records that wait in memory.", "", {(): recording["unsaved"]})
    yield _family(CounterMetricFamily, "records_lost", "Records that were dropped.", "", {(): recording["lost"]})
