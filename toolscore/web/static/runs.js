import { download, get, path } from "./api.js";
import { CallChanges } from "./call_changes.js";
import { action, badge, card, disclosure, empty, fill, h, heading, link, notice, table } from "./dom.js";
import { count, duration, moment, pretty, state, toneOf } from "./format.js";
import { longText, showResult } from "./results.js";
import { debounced } from "./visit.js";

const RUNS_SHOWN = 200;
const CALLS_AT_ONCE = 50;
const CALLS_BEFORE = 20; // the one that a link points at

const COLUMNS = [
  ["Run", "name", (each) => link(each.label, "runs", each.agent, each.label)],
  ["Agent", "short", (each) => each.agent],
  ["Started", "optional", (each) => moment(each.startedAt)],
  ["Calls", "number", (each) => each.calls.toLocaleString()],
  ["Prompt", "wide.optional", ({ metadata }) => (typeof metadata.prompt === "string" ? metadata.prompt.slice(0, 300) : "")],
];

export const runsPage = (visit, agent, ...rest) => (agent ? oneRun(visit, agent, ...rest) : allRuns(visit));

async function allRuns(visit) {
  const list = h(".stack");
  const label = h("input.grow", { type: "search", placeholder: "Part of a label", "aria-label": "Label", oninput: debounced(() => refresh()) });
  const load = () => get("runs", { latest: RUNS_SHOWN, pattern: `*${label.value.trim()}*` });
  const none = () => (label.value ? empty("No run matches.") : empty("There are no runs yet. A run is one agent's calls under one ", h("code", "?run=LABEL"), "."));
  const refresh = await visit.watch(3000, load, (runs) => fill(list, runs.length ? table(COLUMNS, runs.toReversed()) : none()));
  return [heading("Runs"), h(".row", label), list];
}

async function oneRun(visit, agent, label, position) {
  const [about, timeline, more] = [h(".stack"), h("ol.timeline.stack"), h(".row")];
  const find = async () => (await get("runs", { agent, pattern: label }))[0] ?? null;
  await visit.watch(2000, find, (run) => fill(about, run ? summary(run) : empty("There is no such run.")));
  const earlier = position ? await get("calls", { agent, run: label, before: position, limit: CALLS_BEFORE + 1, payloads: false }) : [];
  const start = earlier.length > CALLS_BEFORE ? earlier[0].position : 0;
  const changes = new CallChanges(agent);
  const refreshChanges = await visit.watch(2000, () => changes.update(), () => {});
  let [after, room] = [start, CALLS_AT_ONCE];
  const load = async () => (room > 0 ? get("calls", { agent, run: label, after, limit: room }) : []);
  const refresh = await visit.watch(1500, load, (calls) => {
    for (const call of calls) {
      // They are stored as they end, and shown as they began.
      const item = timelineItem(call, changes.elementFor(call));
      timeline.insertBefore(item, [...timeline.children].find((each) => each.dataset.id > call.id) ?? null);
      if (String(call.position) === position) setTimeout(() => item.focus(), 50);
      [after, room] = [call.position, room - 1];
    }
    refreshChanges();
    fill(more, room <= 0 && action("Show later calls", () => ((room = CALLS_AT_ONCE), refresh())));
  });
  const save = action("Export", () => download(`${label}.jsonl`, path("runs", label), { agent }), "small");
  return [heading(label, save), about, changes.panel.element, start > 0 && h("p", link("Show it from its start", "runs", agent, label)), timeline, more];
}

function summary({ agent, calls, startedAt, trimmed, metadata }) {
  const entries = Object.entries(metadata).map(([key, value]) => h("p.prose", h("span.muted", `${key}: `), typeof value === "string" ? value : pretty(value)));
  return [
    h("p.muted", `${count(calls, "call")} by ${agent}, from `, moment(startedAt)),
    trimmed > 0 && notice(`Retention has removed its first ${count(trimmed, "call")}.`, "warn"),
    entries.length > 0 && h("section.card.stack.tight", entries),
  ];
}

function timelineItem(call, changedFiles) {
  const tone = { bad: "failed", good: "" }[toneOf(call.outcome)] ?? "held";
  const marks = [call.attempts > 1 && badge("retried", "warn"), call.fallback && badge(`${call.fallback} answered`, "warn")];
  const title = h(".row", h("h2.name.grow", call.tool), marks, state(call.outcome), h("span.muted", duration(call.durationMs), " · ", moment(call.startedAt)));
  const body = call.parent ? disclosure("Arguments and result", () => payloads(call)) : payloads(call);
  return h(`li.${call.parent ? "nested" : tone}`, { "data-id": call.id, tabindex: -1 }, card(null, title, body, changedFiles));
}

function payloads(call) {
  if (call.arguments === undefined) return h("p.muted", "Arguments and results are not kept.");
  const given = call.arguments?.constructor === Object ? Object.entries(call.arguments) : [["arguments", call.arguments]];
  const lines = given.map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`);
  const answer = call.result ? showResult(call.result, call.outcome === "pending" ? "warn" : "bad") : call.protocolError && longText(String(call.protocolError.message), "bad");
  return h(".stack.tight", lines.length > 0 && [h("span.muted", "Arguments"), longText(lines.join("\n"))], answer && [h("span.muted", "Result"), answer]);
}
