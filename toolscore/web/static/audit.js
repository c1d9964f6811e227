// The Audit page: who did what, newest first, and who the administrators are.

import { get } from "./api.js";
import { disclosure, empty, fill, h, heading, link, table, withCode } from "./dom.js";
import { Filters } from "./filters.js";
import { count, datedMoment, difference, momentAt, state } from "./format.js";
import { PERIOD_FILTERS, periodControls, timeRange } from "./period.js";

const PAGE = 50;
const SHORT_DIFFERENCE = 12; // lines. A longer one is folded
const FILTERS = ["actor", "kind", "action", "target", "agent"];
const KINDS = [
  ["", "Anyone"], ["admin", "Named admins"], ["token", "The admin token"], ["agent", "Agents"],
  ["user", "Local commands"], ["file", "Edits of files"],
];

const COLUMNS = [
  ["When", "", (entry) => datedMoment(entry.time)],
  ["Who", "words", (entry) => entry.actor.description],
  ["Action", "", (entry) => h("code", entry.action)],
  ["What", "wrapped", whatHappened],
];
const ADMINS = [
  ["Administrator", "name", (admin) => admin.name],
  ["State", "", (admin) => state(admin.state)],
  ["Since", "wrapped", (admin) => momentAt(admin.revokedAt ?? admin.createdAt)],
];

export async function auditPage(visit) {
  const filters = new Filters(visit, "audit");
  const [me, actions] = await Promise.all([get("me"), get("audit/actions")]);
  const groups = [...new Set(actions.map((each) => each.split(".")[0]))];
  const list = h(".stack");
  const opened = new Set(); // the positions of the unfolded entries, which stay open when new ones arrive
  filters.onChange = await visit.watch(2000, () => loadEntries(filters), (page) => fill(list, entryList(page, filters, opened)));
  const controls = h(
    ".row",
    filters.textBox("target", "Target", "Part of a target"),
    filters.textBox("actor", "Name", "Who acted"),
    filters.textBox("agent", "Agent", "Agent concerned"),
    filters.select("kind", "Kind of actor", KINDS),
    filters.select("action", "Action", [["", "All actions"], ...groups.map((each) => [each, each])]),
    periodControls(filters, "Any time"),
  );
  return [heading("Audit", h("span.muted", `You act as ${me.description}.`)), disclosure("Administrators", adminList), controls, list];
}

async function adminList() {
  const admins = await get("admins");
  const advice = withCode("`toolscore admins add NAME` gives a person a token of their own, so that this log names them.");
  return [admins.length > 0 && table(ADMINS, admins), h("p.muted", advice)];
}

async function loadEntries(filters) {
  const { before, after } = filters.pick(["before", "after"]);
  // One entry more than a page holds shows whether there is another page.
  const found = await get("audit", { ...filters.pick(FILTERS), ...timeRange(filters), before, after, limit: PAGE + 1 });
  const hasMore = found.length > PAGE;
  return {
    entries: after ? found.slice(-PAGE) : found.slice(0, PAGE),
    hasNewer: after ? hasMore : Boolean(before),
    hasOlder: after ? true : hasMore,
  };
}

function entryList({ entries, hasNewer, hasOlder }, filters, opened) {
  if (entries.length === 0) {
    const isFiltered = Object.keys(filters.pick([...FILTERS, ...PERIOD_FILTERS, "before", "after"])).length > 0;
    const nothing = empty(isFiltered ? "No entry matches." : "Approvals, and changes to policies, keys and secrets, appear here.");
    return [nothing, (hasNewer || hasOlder) && h(".row", filters.pageLink("Newest", {}))];
  }
  const paging = filters.positionPager(entries, { hasNewer, hasOlder }, "The newest come first.");
  return [table(COLUMNS, entries.map((entry) => ({ ...entry, opened })), "stacked"), paging];
}

function whatHappened({ position, action, target, details, opened }) {
  const { changes, lines, ...others } = details;
  const describe = ([name, value]) => {
    if (name === "run" && details.agent) return ["run: ", link(value, "runs", details.agent, value)];
    if (name === "modified") return ["modified: ", datedMoment(value)];
    return `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`;
  };
  const facts = Object.entries(others).map((each, index) => [index > 0 && " · ", describe(each)]);
  const changed = [changes ?? [], lines ?? []].flat().flatMap(linesOf);
  let shown = changed.length > 0 && difference(changed);
  if (shown && (changed.length > SHORT_DIFFERENCE || action === "manifest.load")) {
    shown = disclosure(count(changed.length, "line"), () => difference(changed), opened.has(position));
    shown.addEventListener("toggle", ({ target }) => (target.open ? opened.add(position) : opened.delete(position)));
  }
  return h(".stack.tight", target && h("p.name", target), facts.length > 0 && h("p.muted", facts), shown);
}

/** A change is a line of text, or a key with its value before and after. */
function linesOf(change) {
  if (typeof change === "string") return [change];
  const sides = [["-", "before"], ["+", "after"]].filter(([, side]) => side in change);
  return sides.map(([sign, side]) => `${sign} ${change.key}: ${JSON.stringify(change[side])}`);
}
