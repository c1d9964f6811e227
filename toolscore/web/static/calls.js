import { get } from "./api.js";
import { badge, empty, fill, h, heading, link, notice, table } from "./dom.js";
import { duration, moment, state } from "./format.js";
import { debounced } from "./visit.js";

const SHOWN = 100;

const COLUMNS = [
  ["Time", "optional", (each) => (each.startedAt ? moment(each.startedAt) : "now")],
  ["Tool", "name", (each) => [each.parent && "↳ ", each.position ? link(each.tool, "runs", each.agent, each.run, each.position) : each.tool]],
  ["Outcome", "", (each) => (each.outcome ? state(each.outcome) : badge("under way", "warn"))],
  ["Took", "number.optional", (each) => duration(each.durationMs)],
  ["Agent", "short", (each) => h("span", { title: each.agent }, each.agent)],
  ["Run", "name.optional", (each) => link(each.run, "runs", each.agent, each.run)],
  ["Error", "wide.optional", (each) => each.error],
];

export async function callsPage(visit) {
  const list = h(".stack");
  const changed = debounced(() => refresh());
  const tool = h("input.grow", { type: "search", placeholder: "Part of a tool's name", "aria-label": "Tool", oninput: changed });
  const agent = h("select", { "aria-label": "Agent", onchange: changed }, h("option", { value: "" }, "All agents"), (await get("agents")).map((each) => h("option", each.name)));
  const [failed, paused] = [1, 2].map(() => h("input", { type: "checkbox", onchange: changed }));
  let latest;
  const load = async () => {
    if (paused.checked && latest) return latest;
    const wanted = { limit: SHOWN, payloads: false, failed: failed.checked, agent: agent.value, tool: tool.value.trim() && `*${tool.value.trim()}*` };
    const [ended, running, recording] = await Promise.all([get("calls", wanted), get("calls/running"), get("records")]);
    const isShown = (each) => !failed.checked && ["", each.agent].includes(agent.value) && each.tool.includes(tool.value.trim()) && !ended.some(({ id }) => id === each.id);
    return (latest = { calls: [...ended, ...running.filter(isShown).slice(0, SHOWN)].reverse(), trouble: recording.trouble });
  };
  const refresh = await visit.watch(1000, load, ({ calls, trouble }) =>
    fill(
      list,
      trouble && notice(`The latest calls are not being stored. ${trouble}`),
      calls.length ? table(COLUMNS, calls) : empty(tool.value || agent.value || failed.checked ? "No call matches." : "Calls appear here as agents make them."),
    ),
  );
  return [heading("Calls"), h(".row", tool, agent, h("label", failed, " Failures only"), h("label", paused, " Pause")), list];
}
