// The list of tools. What is broken comes first, unless the user searches or sorts.

import { get } from "./api.js";
import { badge, empty, fill, h, heading, lastPageOffset, link, pager, table, withCode } from "./dom.js";
import { Filters } from "./filters.js";
import { count, duration, isUncertain, score, state, successRate, trend } from "./format.js";
import { toolPage } from "./tool.js";

const PAGE = 50;

export const toolsPage = (visit, name) => (name ? toolPage(visit, name) : allTools(visit));

async function allTools(visit) {
  const filters = new Filters(visit, "tools");
  const servers = await get("servers");
  const list = h(".stack");
  const load = async () => {
    const asked = { ...filters.pick(["query", "server", "failing", "sort"]), offset: filters.offset, limit: PAGE };
    return { asked, ...(await get("tools", asked)) };
  };
  const turnTo = (offset) => filters.change({ offset: offset || null });
  const draw = ({ asked, tools, total, note }) => {
    if (total === 0) return fill(list, empty(whyNone(asked)));
    if (tools.length === 0) return turnTo(lastPageOffset(total, PAGE)); // the list has become shorter
    const hasDoubt = tools.some(isUncertain);
    const words = [`${count(total, "tool")}. `, hasDoubt && "A score with ? comes from only a few calls. ", note && withCode(note)];
    fill(list, table(columns(filters), tools), pager(asked.offset, PAGE, total, turnTo, words));
  };
  filters.onChange = await visit.watch(3000, load, draw);
  const controls = h(
    ".row",
    filters.textBox("query", "Search the tools", "Name or purpose"),
    filters.select("server", "Server", [["", "All servers"], ...servers.map(({ name }) => [name, name])]),
    filters.checkbox("failing", "Failing only"),
  );
  return [heading("Tools"), controls, list];
}

function whyNone({ query, server, failing }) {
  if (query) return "No tool matches. Try other words.";
  if (failing) return server ? `No tool of ${server} is failing.` : "No tool is failing.";
  if (server) return `${server} has no tools.`;
  return withCode("There are no tools yet. Add a server with `toolscore add`.");
}

function columns(filters) {
  const sortable = (title, firstOrder) => sortButton(filters, title, firstOrder);
  return [
    [sortable("Tool", "name"), "name", (tool) => link(tool.name, "tools", tool.name)],
    [sortable("Score", "score"), "", scoreOrState],
    ["Trend", "optional", (tool) => trend(tool)],
    [sortable("Calls", "-calls"), "number", (tool) => tool.calls.toLocaleString()],
    [sortable("Success", "successRate"), "number.optional", successRate],
    [sortable("p95", "-p95Ms"), "number.optional", (tool) => duration(tool.p95Ms)],
    ["Description, or current error", "wide.optional", errorOrSummary],
  ];
}

function scoreOrState(tool) {
  if (tool.withheld) return state("withheld");
  return [score(tool), tool.isFailing && [" ", badge("failing", "bad")]];
}

function errorOrSummary({ isFailing, currentError, summary }) {
  return isFailing && currentError ? h("span.bad", { title: currentError.text }, currentError.text) : summary;
}

/** An order is a field's name, with a minus if it descends. Presses choose `firstOrder`, then its reverse, then none. */
function sortButton(filters, title, firstOrder) {
  const descends = (order) => order.startsWith("-");
  const reverse = descends(firstOrder) ? firstOrder.slice(1) : `-${firstOrder}`;
  const current = filters.get("sort");
  let next = firstOrder;
  if (current === firstOrder) next = reverse;
  if (current === reverse) next = null;
  const isSorted = current === firstOrder || current === reverse;
  const arrow = isSorted && (descends(current) ? " ↓" : " ↑");
  return h("button.sort", { "data-key": title, title: "Sort by this column", onclick: () => filters.change({ sort: next }) }, title, arrow);
}
