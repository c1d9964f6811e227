"""Prometheus metrics, made from the gateway's state when they are asked for."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from toolscore.protocol.messages import JsonObject
from toolscore.records.counters import BUCKET_SECONDS, CallCounters
from toolscore.records.recorder import Recorder
from toolscore.registry.catalog import Catalog
from toolscore.registry.scores.scoreboard import ScoreSnapshot
from toolscore.registry.tool import ToolMap

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class MetricsSnapshot(Collector):
    """The metrics at one moment. Build it on the event loop; `text` can then run in a thread."""

    def __init__(
        self, recorder: Recorder, catalog: Catalog, servers: list[JsonObject], running: int, pending: int
    ) -> None:
        self._counters = recorder.counters
        self._scores, self._tools = recorder.scores.snapshot(), catalog.tools
        self._gauges = [*_server_metrics(servers), *_state_metrics(recorder.state, running, pending)]

    def collect(self) -> Iterable[Metric]:
        return [*_call_metrics(self._counters), _score_metric(self._scores, self._tools), *self._gauges]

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


def _call_metrics(counters: CallCounters) -> Iterator[Metric]:
    yield _family(CounterMetricFamily, "calls", "Tool calls.", "server tool outcome", counters.by_tool)
    yield _family(CounterMetricFamily, "agent_calls", "Tool calls.", "agent outcome", counters.by_agent)
    durations = HistogramMetricFamily("toolscore_call_duration_seconds", "Whole calls.", labels=["server", "tool"])
    for key, (*counts, seconds) in dict(counters.durations).items():
        bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
        durations.add_metric(key, list(zip(bounds, itertools.accumulate(counts), strict=True)), seconds)
    yield durations


def _server_metrics(statuses: list[JsonObject]) -> Iterator[Metric]:
    states = {(each["name"], each["state"]): 1 for each in statuses}
    yield _family(GaugeMetricFamily, "server_state", "1 for the state that a server is in.", "server state", states)
    restarts = {(each["name"],): each["restarts"] for each in statuses}
    yield _family(CounterMetricFamily, "server_restarts", "Restarts after failures.", "server", restarts)
    withheld = {(each["name"],): len(each["changes"]) for each in statuses}
    yield _family(GaugeMetricFamily, "tools_changed", "Tools that differ from the lock file.", "server", withheld)


def _score_metric(scores: ScoreSnapshot, tools: ToolMap) -> Metric:
    by_tool = {
        (each.server.name, each.full_name): scores.overall(each) for each in tools.values() if scores.has_stats(each)
    }
    return _family(
        GaugeMetricFamily, "tool_score", "From 0 to 100, for tools that were called.", "server tool", by_tool
    )


def _state_metrics(recording: JsonObject, running: int, pending: int) -> Iterator[Metric]:
    yield _family(GaugeMetricFamily, "calls_running", "Calls that have not ended.", "", {(): running})
    yield _family(GaugeMetricFamily, "approvals_pending", "Calls and questions that wait.", "", {(): pending})
    yield _family(GaugeMetricFamily, "records_unsaved", "Records that wait in memory.", "", {(): recording["unsaved"]})
    yield _family(CounterMetricFamily, "records_lost", "Records that were dropped.", "", {(): recording["lost"]})
