// The list of tasks, and the page of one task.

import { get, path, post } from "./api.js";
import { action, badge, card, empty, fill, h, heading, link, notice, table } from "./dom.js";
import { count, duration, momentAt, pretty } from "./format.js";
import { longText } from "./results.js";

const PAGE = 100;
const TONES = { done: "good", failed: "bad", stopped: "bad", interrupted: "bad", waiting: "warn" };
const TITLES = { search: "Tools found", question: "Question", answer: "Answer to it", stop: "Stopped", end: "Result" };
const isAtWork = (task) => ["running", "waiting"].includes(task.state);
const since = (task) => momentAt(task.created);

const COLUMNS = [
  ["Task", "wide", (each) => link(each.input.slice(0, 300) || each.id, "tasks", each.id)],
  ["Agent", "short.optional", (each) => each.agent],
  ["State", "", (each) => badge(each.state, TONES[each.state])],
  ["Started", "optional", since],
];

export const tasksPage = (visit, id) => (id ? oneTask(visit, id) : allTasks(visit));

async function allTasks(visit) {
  const [list, [{ profiles, lack }, agents]] = [h(".stack"), await Promise.all([get("tasks", { limit: 1 }), get("agents")])];
  let offset = 0;
  const turnTo = (label, start) => action(label, () => ((offset = start), refresh()));
  const refresh = await visit.watch(2000, async () => ({ start: offset, ...(await get("tasks", { offset, limit: PAGE })) }), ({ start, tasks, hasMore }) => {
    const pager = h(".row", h("span.grow.muted", hasMore && "There are older ones."), start > 0 && turnTo("Newer", start - PAGE), hasMore && turnTo("Older", start + PAGE));
    fill(list, tasks.length ? table(COLUMNS, tasks) : empty("There are no tasks yet. A task is a job that a model carries out with this gateway's tools."), (start > 0 || hasMore) && pager);
  });
  const canStart = !lack || profiles.length > 0;
  return [heading("Tasks"), lack && notice(lack, "warn"), canStart && card(null, startForm(agents, profiles)), list];
}

function startForm(agents, profiles) {
  const input = h("textarea", { required: true, rows: 3, "aria-label": "Task", placeholder: "What is to be done?" });
  const agent = h("select", agents.filter((each) => each.state === "active").map(({ name }) => h("option", name)));
  const profile = h("select", h("option", { value: "" }, "none"), profiles.map((name) => h("option", name)));
  const start = async () => {
    const task = await (await post("tasks", { input: input.value, agent: agent.value, profile: profile.value || null })).json();
    location.hash = `#/tasks/${task.id}`;
  };
  const choices = [h("label.row", "As the agent", agent), profiles.length > 0 && h("label.row", "Profile", profile)];
  return h("form.stack", input, h(".row", action("Start", start, "primary.submit"), choices));
}

async function oneTask(visit, id) {
  const [about, timeline, shown] = [h(".stack"), h("ol.timeline.stack"), []];
  const refresh = await visit.watch(700, taskLoader(id), (task) => {
    const order = (label, verb) => action(label, async () => (await post(path("tasks", id, verb))) && refresh(), "small");
    const hasEnded = ["done", "failed"].includes(task.state);
    const buttons = !hasEnded && [!isAtWork(task) && order("Resume", "resume"), task.state !== "stopped" && order("Stop", "stop")];
    fill(about, heading("Task", badge(task.state, TONES[task.state]), buttons), summary(task));
    // Only what has changed is drawn again, so that what the reader has opened stays open.
    task.steps.forEach((step, index) => {
      const progress = step.isOpen && (isAtWork(task) ? task.state : "interrupted");
      if (shown[index] === progress) return;
      const earlier = timeline.children[index];
      earlier ? earlier.replaceWith(stepItem(step, progress)) : timeline.append(stepItem(step, progress));
      shown[index] = progress;
    });
  });
  return [about, timeline];
}

/** Loads the task again and again. Of the steps that it has, it asks only for those that may yet change. */
function taskLoader(id) {
  let known = [];
  return async () => {
    const open = known.findIndex((each) => each.isOpen);
    const kept = open < 0 ? known : known.slice(0, open);
    const task = await get(path("tasks", id), { offset: kept.length, pictures: false });
    known = [...kept, ...task.steps];
    return { ...task, steps: known };
  };
}

function summary(task) {
  const turns = task.steps.filter((each) => each.kind === "turn");
  const used = `${count(turns.length, "step")} and ${count(turns.reduce((sum, each) => sum + each.tokens, 0), "token")}`;
  const places = [link("its calls", "runs", task.agent, `task-${task.id}`), " and ", link("its files", "workspaces", task.agent, task.workspace)];
  return [
    h("p.prose", task.input),
    h("p.muted", `As the agent ${task.agent}, from `, since(task), `: ${used}. See `, places, "."),
    task.state === "waiting" && notice(waitingNotice(task), "warn"),
    task.state === "interrupted" && notice("The gateway or the command that was running it has ended.", "warn"),
  ];
}

function waitingNotice({ steps, waitingFor }) {
  if (!waitingFor) return "It has asked a question of the terminal or the client that is running it.";
  return ["It waits for ", link(steps.at(-1)?.kind === "question" ? "an answer" : "an approval", "waiting"), "."];
}

function stepItem({ kind, name, output, details, isOpen, hasFailed, seconds }, progress) {
  const title = { turn: `The ${name}`, call: name }[kind] ?? TITLES[kind];
  const calls = (details.calls ?? []).map((each) => describe(each.function)).join("\n");
  const said = [calls && longText(calls), output && longText(output, hasFailed ? "bad" : "")];
  const beside = isOpen ? badge(progress, TONES[progress]) : seconds > 0 && h("span.muted", details.model && `${details.model} · `, duration(seconds * 1000));
  return h(`li.${hasFailed ? "failed" : isOpen ? "held" : ""}`, card(null, h(".row", h(`h2.grow.${kind === "call" ? "name" : ""}`, title), beside), said));
}

function describe({ name, arguments: written }) {
  try {
    const given = JSON.parse(written);
    const lines = name === "plan" ? given.subtasks.map(({ goal, milestones = [] }, index) => `${index + 1}. ${[goal, ...milestones].join("\n   - ")}`) : Object.entries(given).map(([key, value]) => `  ${key}: ${typeof value === "string" ? value : pretty(value)}`);
    return [name, ...lines].join("\n");
  } catch {
    return `${name} ${written}`;
  }
}
