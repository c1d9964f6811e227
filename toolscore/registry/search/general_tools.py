"""Offering a general tool, which runs any code or command, when no special tool fits a query well.

A general tool's description cannot name all that it is good for. So each has a list of typical tasks.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from toolscore.common.ranking.arrays import Floats
from toolscore.common.ranking.similarity import Embedding
from toolscore.common.ranking.words import meaningful_terms
from toolscore.registry.search.rerank import Hit, by_relevance
from toolscore.registry.tool import Tool

Embedder: TypeAlias = Callable[[Sequence[str]], Floats]

# A query's similarity to a tool or a task:
GOOD_FIT = 0.45
FAIR_FIT = 0.33
MIN_WORD_SHARE = 0.5  # of the query's words that the tasks must have, when ranking is by words alone
LEAD = 0.001

_TASKS = {  # of the tool `run`, by built-in
    "code": (
        "analyze data in a CSV or Excel table with pandas",
        "filter, group, join and clean the rows of a dataset",
        "plot a chart, graph or histogram",
        "compute statistics: mean, median, correlation",
        "train a machine learning or regression model",
        "solve equations and do matrix math with numpy",
        "parse or convert JSON, YAML and XML",
        "resize, crop or convert an image",
        "generate a spreadsheet, PDF or Word document",
        "query a SQLite database with SQL",
        "hash, encode or decode a string",
        "simulate with random numbers",
    ),
    "shell": (
        "git: clone, commit, branch, merge, push",
        "start a dev server or another program",
        "run tests, a linter or a formatter",
        "build or compile a project with make, gcc, cargo or go",
        "install dependencies with npm, yarn or apt",
        "execute a script or a terminal command",
        "zip, unzip or extract a tar archive",
        "check disk space, memory and CPU usage",
        "change file permissions",
        "send an HTTP request with curl",
        "convert video or audio with ffmpeg",
        "print environment variables",
    ),
}


def tasks_of(tool: Tool) -> Sequence[str]:
    """A general tool's typical tasks. Any other tool has none."""
    return _TASKS.get(tool.server.entry.settings.builtin_name or "", ()) if tool.upstream_name == "run" else ()


def offer(
    general: list[Hit], hits: list[Hit], query: str, embedding: Embedding | None, top_similarity: float, embed: Embedder
) -> list[Hit]:
    """`hits`, with the best of `general` first if the query is like one of its tasks, or else as a last resort."""
    leader = hits[0] if hits else None
    leader_text = f"{leader.tool.name} {leader.tool.definition.get('description', '')[:2000]}" if leader else ""
    leader_share = _word_share(query, leader_text)
    if top_similarity >= GOOD_FIT or leader_share == 1:
        return hits
    if embedding:
        fits = [float(embedding.similarities(embed(tasks_of(each.tool))).max()) for each in general]
        leads = max(fits) >= max(top_similarity, FAIR_FIT)
        is_last_resort = top_similarity < FAIR_FIT
    else:
        fits = [_word_share(query, " ".join(tasks_of(each.tool))) for each in general]
        leads = max(fits) >= MIN_WORD_SHARE and max(fits) > leader_share
        is_last_resort = max(fits) > 0 and leader_share < MIN_WORD_SHARE
    if not (leads or is_last_resort):
        return hits
    best = general[fits.index(max(fits))]
    relevance = (leader.relevance if leader else 0) + LEAD if leads else best.relevance
    others = [hit for hit in hits if hit.tool is not best.tool]
    return by_relevance([*others, best._replace(relevance=relevance, is_last_resort=True)])


def _word_share(query: str, text: str) -> float:
    asked = set(meaningful_terms(query))
    return len(asked.intersection(meaningful_terms(text))) / max(len(asked), 1)
