// The list of runs.

import { agentChoices, get } from "./api.js";
import { empty, fill, h, heading, lastPageOffset, link, pager, table } from "./dom.js";
import { filteredLink, Filters } from "./filters.js";
import { count, moment } from "./format.js";
import { countFailed, runPage } from "./run.js";

const PAGE = 50;

const COLUMNS = [
  ["Run", "name", (run) => link(run.label, "runs", run.agent, run.label)],
  ["Agent", "short", (run) => run.agent],
  ["Last used", "optional", (run) => moment(run.lastUsedAt)],
  ["Calls", "number", (run) => run.calls.toLocaleString()],
  ["Failed", "number", failedCalls],
  ["Prompt", "wide.optional", ({ metadata }) => (typeof metadata.prompt === "string" ? metadata.prompt.slice(0, 300) : "")],
];

function failedCalls(run) {
  const failed = countFailed(run);
  if (failed === 0) return h("span.muted", "0");
  return filteredLink(h("b.bad", failed.toLocaleString()), "calls", { agent: run.agent, run: run.label, failed: true });
}

export const runsPage = (visit, agent, ...rest) => (agent ? runPage(visit, agent, ...rest) : allRuns(visit));

async function allRuns(visit) {
  const filters = new Filters(visit, "runs");
  const agents = await agentChoices();
  const list = h(".stack");
  const load = async () => {
    const query = { ...filters.pick(["search", "agent"]), offset: filters.offset, limit: PAGE };
    return { query, ...(await get("run-summaries", query)) };
  };
  const turnTo = (offset) => filters.change({ offset: offset || null });
  const draw = ({ query, runs, total }) => {
    if (runs.length > 0) fill(list, table(COLUMNS, runs), pager(query.offset, PAGE, total, turnTo, count(total, "run")));
    else if (total > 0) turnTo(lastPageOffset(total, PAGE));
    else if (query.search || query.agent) fill(list, empty("No run matches."));
    else fill(list, empty("There are no runs yet. A run is one agent's calls under one label. To choose the label, add ", h("code", "?run=LABEL"), " to the address that the agent ", link("connects to", "connect"), "."));
  };
  filters.onChange = await visit.watch(3000, load, draw);
  return [heading("Runs"), h(".row", filters.textBox("search", "Label", "Part of a label"), filters.agentSelect(agents)), list];
}
