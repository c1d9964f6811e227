// The lists in a report. Each finding links to its calls and says what to do next.

import { card, disclosure, h, link, table, withCode } from "./dom.js";
import { filteredLink } from "./filters.js";
import { compact, count, datedMoment, duration } from "./format.js";

// How many rows each list of the report starts with. The address can ask for more, as in ?failing=25.
const FIRST_ROWS = { failing: 5, recovered: 3, mistakes: 5, missingTools: 5, missingArguments: 5, costs: 10, unused: 5 };
const MORE_ROWS = 20;

const rowsToShow = (filters, name) => Math.max(parseInt(filters.get(name)) || 0, FIRST_ROWS[name]);

/** The `limit` to ask the gateway for, which applies to every list. */
export const rowLimit = (filters) => Math.max(...Object.keys(FIRST_ROWS).map((name) => rowsToShow(filters, name)));

const toolLink = (name) => h("span.name", link(name, "tools", name));
const callsLink = (text, { filter }) => filteredLink(text, "calls", filter);
const nextStep = ({ nextStep }) => nextStep && h("p.next", h("b", "Next: "), withCode(nextStep));
const finding = (title, ...details) => h("li.stack.tight", h(".row", title), details);

/** The list of the report that is called `name`, or nothing if it is empty. `draw` is given its rows. */
function section(report, name, title, filters, draw) {
  const rows = report[name].slice(0, rowsToShow(filters, name));
  if (rows.length === 0) return null;
  const omitted = report[name].length - rows.length + (report.omitted[name] ?? 0);
  const showMore = () => filters.change({ [name]: rows.length + MORE_ROWS });
  const more = h(
    ".row",
    h("span.muted", `${omitted.toLocaleString()} more ${omitted === 1 ? "is" : "are"} not shown.`),
    h("button.small", { "data-key": name, onclick: showMore }, "Show more"),
  );
  return h("section.stack", { "aria-label": title }, h("h2", title), draw(rows), omitted > 0 && more);
}

/** Turns a function that draws one finding into one that draws a list of them. */
const listOf = (drawFinding, tone = "") => (rows) => h(`ul.card.findings.${tone}`, rows.map(drawFinding));

export function failingSection(report, filters) {
  const title = filters.get("until") ? "Failing at the end of the period" : "Failing now";
  if (report.failing.length === 0) return card(null, h("p.good", `${title}: none of the tools that were called.`));
  const draw = (row) => failure(row, h("b.bad", "since ", datedMoment(row.since)));
  return section(report, "failing", title, filters, listOf(draw, "urgent"));
}

export function recoveredSection(report, filters) {
  const draw = (row) => failure(row, h("span", "last failed ", datedMoment(row.last)));
  return section(report, "recovered", "Failed, and worked again", filters, listOf(draw));
}

function failure(row, when) {
  const share = callsLink(`${row.failures.toLocaleString()} of ${count(row.calls, "call")} failed`, row);
  const errors = row.errors.map((each) =>
    h(".error", h("p.prose", each.error), h("small.muted", callsLink(count(each.count, "time"), each), ", from ", datedMoment(each.since), " to ", datedMoment(each.last))),
  );
  const since = row.successesSince > 0 && h("span.muted", `though the last ${row.successesSince.toLocaleString()} worked`);
  return finding([toolLink(row.tool), when, share, since], errors, nextStep(row));
}

export function mistakeSections(report, filters) {
  const howOften = (row) => [callsLink(count(row.count, "call"), row), h("span.muted", `by ${count(row.agents, "agent")}, last on `, datedMoment(row.last))];
  const mistake = (row) => finding([toolLink(row.tool), howOften(row)], h(".error", h("p.prose", row.error)), nextStep(row));
  const missingTool = (row) => finding([h("span.name", row.tool), howOften(row)], nextStep(row));
  const missingArgument = (row) => finding([h("span", h("span.name", row.argument), " on ", toolLink(row.tool)), howOften(row)], nextStep(row));
  return [
    section(report, "mistakes", "Callers' commonest mistakes", filters, listOf(mistake)),
    section(report, "missingTools", "Calls of tools that do not exist", filters, listOf(missingTool)),
    section(report, "missingArguments", "Arguments that the tool does not have", filters, listOf(missingArgument)),
  ];
}

const COST_COLUMNS = [
  ["Tool", "name", (row) => link(row.tool, "tools", row.tool)],
  ["Calls", "number", (row) => callsLink(row.calls.toLocaleString(), row)],
  ["Time", "number", (row) => duration(row.seconds * 1000)],
  ["Time a call", "number", (row) => duration(row.meanMs)],
  ["Result tokens", "number", (row) => compact(row.resultTokens)],
  ["Tokens a call", "number", (row) => compact(row.meanResultTokens)],
  ["Definition tokens", "number", (row) => compact(row.definitionTokens)],
  ["Next step", "wrapped", (row) => row.nextStep && withCode(row.nextStep)],
];

export function costSections(report, filters) {
  return [
    section(report, "costs", "What tools cost", filters, (rows) => table(COST_COLUMNS, rows, "stacked.labelled")),
    section(report, "unused", "Tools that were not used", filters, listOf(unusedTools)),
  ];
}

function unusedTools(row) {
  const unnamed = row.count - row.tools.length;
  const names = () => h(".row.spaced", row.tools.map(toolLink), unnamed > 0 && h("span.muted", `and ${unnamed.toLocaleString()} more`));
  return finding(
    [h("span.name", link(row.server, "servers", row.server)), h("span.muted", `${count(row.count, "tool")}, with ${compact(row.definitionTokens)} tokens of definitions`)],
    disclosure("Their names", names),
    nextStep(row),
  );
}
