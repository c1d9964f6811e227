// The Calls page: the recorded calls, newest first, and those that are under way.

import { agentChoices, get, isOwnPage } from "./api.js";
import { badge, empty, fill, h, heading, link, notice, table } from "./dom.js";
import { Filters } from "./filters.js";
import { count, duration, moment, state } from "./format.js";
import { PERIOD_FILTERS, periodControls, timeRange } from "./period.js";

const PAGE = 100;
const FILTERS = ["search", "agent", "run", "outcome", "failed", "tool", "server", "workspace", "shape", "argument", "manifest"];
const OUTCOMES = [
  "ok", "tool_error", "server_fault", "bad_arguments", "caller_error", "unknown_tool",
  "cancelled", "denied", "limited", "pending", "unavailable", "asked",
];

const COLUMNS = [
  ["Time", "", (call) => (call.startedAt ? moment(call.startedAt) : "now")],
  ["Tool", "name", (call) => [call.parent && "↳ ", toolOf(call)]],
  ["Outcome", "", (call) => (call.outcome ? state(call.outcome) : badge("under way", "warn"))],
  ["Took", "number.optional", (call) => duration(call.durationMs)],
  ["Agent", "short", (call) => h("span", { title: call.agent }, call.agent)],
  ["Run", "name.short.optional", (call) => link(call.run, "runs", call.agent, call.run)],
  ["Error", "wrapped", (call) => call.error],
];

/** A call that has been stored links to its place in its run, which has its arguments and result. */
const toolOf = (call) => (call.position ? link(call.tool, "runs", call.agent, call.run, call.position) : call.tool);

export async function callsPage(visit) {
  const filters = new Filters(visit, "calls");
  const agents = await agentChoices();
  const list = h(".stack");
  const pause = h("input", { type: "checkbox" });

  let latest;
  const load = async () => {
    // A pause stops the updates, but another choice of filters is still loaded.
    const address = location.hash;
    if (!pause.checked || latest?.address !== address) latest = { address, ...(await loadCalls(filters)) };
    return latest;
  };
  filters.onChange = await visit.watch(1000, load, (page) => fill(list, callList(page, filters)));
  return [heading("Calls", h("label", pause, " Pause")), controls(filters, agents), list];
}

function controls(filters, agents) {
  return h(
    ".row",
    filters.textBox("search", "Search the calls", "Tool or error"),
    filters.textBox("run", "Run", "Run, such as test-*"),
    filters.agentSelect(agents),
    filters.select("outcome", "Outcome", [["", "All outcomes"], ...OUTCOMES.map((each) => [each, each.replace("_", " ")])]),
    periodControls(filters, "Any time"),
    filters.checkbox("failed", "Failed only"),
    ["tool", "server", "workspace"].map((name) => filters.tag(name, `${name}: ${filters.get(name)}`)),
    filters.tag("argument", `unknown argument: ${filters.get("argument")}`),
    filters.tag("manifest", "one manifest"),
    filters.tag("shape", "one kind of error"),
  );
}

async function loadCalls(filters) {
  const { before, after } = filters.pick(["before", "after"]);
  // One call more than a page holds shows whether there is another page.
  const query = { ...filters.pick(FILTERS), ...timeRange(filters), before, after, limit: PAGE + 1, payloads: false };
  const [oldestFirst, running, recording] = await Promise.all([get("calls", query), get("calls/running"), isOwnPage ? {} : get("records")]);
  const hasMore = oldestFirst.length > PAGE;
  const ended = (after ? oldestFirst.slice(0, PAGE) : oldestFirst.slice(-PAGE)).reverse();
  const hasNewer = after ? hasMore : Boolean(before);
  const hasOlder = after ? true : hasMore;
  const isStored = (call) => ended.some(({ id }) => id === call.id);
  const underWay = hasNewer ? [] : running.filter((call) => isWanted(call, filters) && !isStored(call)).reverse();
  return { ended, underWay, hasNewer, hasOlder, trouble: recording.trouble };
}

/** Whether a running call passes the filters. It has no outcome yet, so many of them rule it out. */
function isWanted(call, filters) {
  const { search = "", ...others } = filters.pick([...FILTERS, "until"]);
  const hasText = call.tool.toLowerCase().includes(String(search).toLowerCase());
  return hasText && Object.entries(others).every(([name, value]) => call[name] === value);
}

function callList({ ended, underWay, hasNewer, hasOlder, trouble }, filters) {
  const warning = trouble && notice(`The latest calls are not being stored. ${trouble}`);
  if (ended.length + underWay.length === 0) {
    const isFiltered = Object.keys(filters.pick([...FILTERS, ...PERIOD_FILTERS, "before", "after"])).length > 0;
    const nothing = isFiltered ? empty("No call matches.") : empty("Calls appear here as agents make them. ", link("Connect an agent", "connect"), ".");
    return [warning, nothing, (hasNewer || hasOlder) && h(".row", filters.pageLink("Newest", {}))];
  }
  const shown = [
    `${count(ended.length, "call")}, newest first.`,
    underWay.length > PAGE && ` Only ${PAGE} of the ${underWay.length.toLocaleString()} that are under way are shown.`,
  ];
  const paging = filters.positionPager(ended, { hasNewer, hasOlder }, shown);
  return [warning, table(COLUMNS, [...underWay.slice(0, PAGE), ...ended], "stacked"), paging];
}
