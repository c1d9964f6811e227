// One run, as a timeline of its calls.

import { download, get } from "./api.js";
import { CallChanges } from "./call_changes.js";
import { action, badge, disclosure, empty, fill, h, heading, link, notice } from "./dom.js";
import { filteredLink } from "./filters.js";
import { count, duration, literal, moment, state, toneOf } from "./format.js";
import { longText, showResult } from "./results.js";

const CALLS_AT_ONCE = 50;
const CALLS_BEFORE = 20; // the one that a link points at
const LONG_RUN = 20; // in a run of more calls, each is one line until it is opened
const NOT_FAILED = ["ok", "asked"];

export function countFailed({ outcomes }) {
  const failed = Object.entries(outcomes).filter(([outcome]) => !NOT_FAILED.includes(outcome));
  return failed.reduce((sum, [, calls]) => sum + calls, 0);
}

/** `position` is that of the call to jump to, if the address has one. */
export async function runPage(visit, agent, label, position) {
  const ofRun = { agent, run: label };
  const about = h(".stack");
  const failures = h("nav.row.failures", { "aria-label": "Failed calls" });
  const save = action("Export", () => download(`${label}.jsonl`, "export", ofRun), "small");

  let isLong = false;
  const load = async () => {
    const { runs } = await get("run-summaries", { agent, label });
    const run = runs[0] ?? null;
    const hasFailed = run && countFailed(run) > 0;
    return { run, nearest: hasFailed && (await nearestFailures(ofRun, position)) };
  };
  await visit.watch(2000, load, ({ run, nearest }) => {
    isLong = run?.calls > LONG_RUN;
    save.hidden = !run;
    fill(about, run ? summary(run) : empty("There is no such run."));
    fill(failures, nearest && failureLinks(run, nearest, position));
  });

  const changes = new CallChanges(agent);
  const calls = await timeline(visit, ofRun, position, changes, () => isLong);
  return [heading(label, save), about, failures, changes.panel.element, calls];
}

function summary({ agent, calls, startedAt, trimmed, metadata }) {
  const entries = Object.entries(metadata).map(([key, value]) => h("p.prose", h("span.muted", `${key}: `), literal(value)));
  return [
    h("p.muted", `${count(calls, "call")} by the agent ${agent}, from `, moment(startedAt)),
    trimmed > 0 && notice(`Retention has removed its first ${count(trimmed, "call")}.`, "warn"),
    entries.length > 0 && h("section.card.stack.tight", entries),
  ];
}

/** The failed calls on either side of a position. With no position, `next` is the run's first. */
async function nearestFailures(ofRun, position = 0) {
  const query = { ...ofRun, failed: true, limit: 1, payloads: false };
  const [[previous], [next]] = await Promise.all([get("calls", { ...query, before: position }), get("calls", { ...query, after: position })]);
  return { previous, next };
}

function failureLinks(run, { previous, next }, position) {
  const jump = (text, call) => {
    const button = link(text, "runs", run.agent, run.label, call.position);
    button.classList.add("button");
    return button;
  };
  return [
    h("b.bad", `${count(countFailed(run), "call")} failed`),
    previous && jump("Previous failure", previous),
    next && jump(position ? "Next failure" : "First failure", next),
    filteredLink("List them", "calls", { agent: run.agent, run: run.label, failed: true }),
  ];
}

async function timeline(visit, ofRun, position, changes, isLong) {
  const list = h("ol.timeline.stack");
  const more = h(".row");
  const earlier = position ? await get("calls", { ...ofRun, before: position, limit: CALLS_BEFORE + 1, payloads: false }) : [];
  const hidesEarlier = earlier.length > CALLS_BEFORE;
  const refreshChanges = await visit.watch(2000, () => changes.update(), () => {});

  let lastShown = hidesEarlier ? earlier[0].position : 0;
  let room = CALLS_AT_ONCE;
  const load = async () => {
    const calls = room > 0 ? await get("calls", { ...ofRun, after: lastShown, limit: room }) : [];
    const after = calls.at(-1)?.position ?? lastShown;
    const later = calls.length === room ? await get("calls", { ...ofRun, after, limit: 1, payloads: false }) : [];
    return { calls, hasLater: later.length > 0 };
  };
  const showLater = () => {
    room = CALLS_AT_ONCE;
    return refresh();
  };
  const refresh = await visit.watch(1500, load, ({ calls, hasLater }) => {
    for (const call of calls) {
      const isTarget = String(call.position) === position;
      const isOpen = isTarget || !(isLong() || call.parent);
      // They are stored as they end, and shown as they began.
      const following = [...list.children].find((each) => each.dataset.id > call.id) ?? null;
      list.insertBefore(timelineItem(call, changes.elementFor(call), { isOpen, isTarget }), following);
      lastShown = call.position;
      room -= 1;
    }
    refreshChanges();
    fill(more, hasLater && action("Show later calls", showLater));
  });
  return [hidesEarlier && h("p", link("Show it from its start", "runs", ofRun.agent, ofRun.run)), list, more];
}

function timelineItem(call, changedFiles, { isOpen, isTarget }) {
  const tone = { bad: "failed", good: "" }[toneOf(call.outcome)] ?? "held";
  const title = [
    h("h2.name", call.tool),
    h("span.gist.muted", call.error ?? argumentLines(call).join(", ").slice(0, 200)),
    call.attempts > 1 && badge("retried", "warn"),
    call.fallback && badge(`${call.fallback} answered`, "warn"),
    state(call.outcome),
    h("span.muted", duration(call.durationMs), " · ", moment(call.startedAt)),
  ];
  const attributes = { "data-id": call.id, "data-target": isTarget, tabindex: -1 };
  const details = disclosure(title, () => payloads(call), isOpen);
  return h(`li.${call.parent ? "nested" : tone}`, attributes, h(".card.call", details, changedFiles));
}

function argumentLines(call) {
  if (call.arguments === undefined) return [];
  const given = call.arguments?.constructor === Object ? Object.entries(call.arguments) : [["arguments", call.arguments]];
  return given.map(([key, value]) => `${key}: ${literal(value)}`);
}

function payloads(call) {
  if (call.arguments === undefined) return h("p.muted", "Arguments and results are not kept.");
  const lines = argumentLines(call);
  const answer = answerOf(call);
  return h(
    ".stack.tight",
    lines.length > 0 && [h("span.muted", "Arguments"), longText(lines.join("\n"))],
    answer && [h("span.muted", "Result"), answer],
  );
}

function answerOf(call) {
  if (call.result) return showResult(call.result, call.outcome === "pending" ? "warn" : "bad");
  const error = call.protocolError?.message ?? call.error;
  return error && longText(String(error), "bad");
}
