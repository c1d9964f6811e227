// The front page: what is failing, what callers get wrong and what tools cost, for a period, server, tool or agent.

import { get } from "./api.js";
import { barChart } from "./charts.js";
import { action, card, disclosure, empty, figures, fill, h, heading, link, notice, table, withCode } from "./dom.js";
import { filteredLink, Filters } from "./filters.js";
import { costSections, failingSection, mistakeSections, recoveredSection, rowLimit } from "./findings.js";
import { compact, datedMoment, duration } from "./format.js";
import { PERIOD_FILTERS, periodControls, timeRange, unixSeconds } from "./period.js";

const SUBJECT_FILTERS = ["server", "tool", "agent"];
const REFRESH_MILLISECONDS = 60_000; // a report reads every call in its period
const TYPING_MILLISECONDS = 700; // so that a name does not cost a report for each of its letters

export async function reportPage(visit) {
  const filters = new Filters(visit, "report");
  const [servers, agents] = await Promise.all([get("servers"), get("agents")]);
  const body = h(".stack", empty("Reading the calls…"));

  const load = () => get("report", { ...filters.pick(SUBJECT_FILTERS), ...timeRange(filters), limit: rowLimit(filters) });
  const draw = (report) => {
    const wasOpen = [...body.querySelectorAll("details")].map((each) => each.open);
    fill(body, sections(report, filters));
    body.querySelectorAll("details").forEach((each, index) => (each.open = wasOpen[index]));
  };
  // The page does not wait for the report, which can take seconds.
  const watching = visit.watch(REFRESH_MILLISECONDS, load, draw);
  const refresh = async () => {
    body.ariaBusy = "true";
    const loadNow = await watching;
    await loadNow();
    body.ariaBusy = "false";
  };
  filters.onChange = refresh;

  const controls = h(
    ".row",
    periodControls(filters, "Last 7 days"),
    filters.select("server", "Server", [["", "All servers"], ...servers.map(({ name }) => [name, name])]),
    filters.agentSelect(agents),
    filters.textBox("tool", "Tool", "Tool, such as files_*", TYPING_MILLISECONDS),
  );
  return [heading("Report", action("Refresh", refresh, "small")), controls, body];
}

function sections(report, filters) {
  const hasCalls = report.totals.calls > 0;
  const isFiltered = Object.keys(filters.pick([...SUBJECT_FILTERS, ...PERIOD_FILTERS])).length > 0;
  return [
    hasCalls ? totals(report) : noCalls(report, isFiltered),
    report.serverErrors.map(serverError),
    hasCalls && [failingSection(report, filters), charts(report, filters)],
    recoveredSection(report, filters),
    mistakeSections(report, filters),
    costSections(report, filters),
  ];
}

function serverError({ server, error }) {
  return notice([link(server, "servers", server), " ", withCode(error)]);
}

function noCalls({ note }, isFiltered) {
  if (note) return empty(withCode(note), " A tool's name must be whole, or a pattern such as *forecast*.");
  if (isFiltered) return empty("No call matches.");
  return empty("There were no calls in the last 7 days. ", link("Connect an agent", "connect"), ", or ", link("try a tool", "tools"), ".");
}

function totals({ totals, since, until, filter }) {
  return card(
    null,
    figures({
      Calls: filteredLink(totals.calls.toLocaleString(), "calls", filter),
      "Tools' failures": h(totals.failures > 0 ? "span.bad" : "span", totals.failures.toLocaleString()),
      "Callers' mistakes": h(totals.mistakes > 0 ? "span.warn" : "span", totals.mistakes.toLocaleString()),
      Time: duration(totals.seconds * 1000),
      "Result tokens": compact(totals.resultTokens),
      "Definition tokens": compact(totals.definitionTokens),
    }),
    h("small.muted", "From ", datedMoment(since), " until ", datedMoment(until), ". Tokens are estimates."),
  );
}

function charts({ series }, filters) {
  const addressOf = (point) => {
    const start = unixSeconds(point.start);
    return filters.addressWith({ period: null, since: start, until: start + series.stepSeconds });
  };
  const chart = (title, format, ...parts) => barChart({ title, series, parts, format, addressOf });
  const time = (seconds) => duration(seconds * 1000);
  const columns = [
    ["From", "", (point) => h("a", { href: addressOf(point) }, datedMoment(point.start))],
    ["Calls", "number", (point) => point.calls.toLocaleString()],
    ["Failures", "number", (point) => point.failures.toLocaleString()],
    ["Mistakes", "number", (point) => point.mistakes.toLocaleString()],
    ["Time", "number", (point) => time(point.seconds)],
    ["Result tokens", "number", (point) => point.resultTokens.toLocaleString()],
  ];
  return h(
    "section.stack",
    h(".row", h("h2", "Over time"), h("span.muted", `Each bar is ${duration(series.stepSeconds * 1000)}. Click one for its own report.`)),
    h(
      ".charts",
      chart("Calls", compact, { name: "calls", tone: "accent", value: (point) => point.calls }),
      chart(
        "Failures and mistakes",
        compact,
        { name: "tools' failures", tone: "bad", value: (point) => point.failures },
        { name: "callers' mistakes", tone: "warn", value: (point) => point.mistakes },
      ),
      chart("Time", time, { name: "spent in calls", tone: "accent", value: (point) => point.seconds }),
      chart("Tokens", compact, { name: "in results", tone: "accent", value: (point) => point.resultTokens }),
    ),
    disclosure("The same figures as a table", () => table(columns, series.points.filter((point) => point.calls > 0))),
  );
}
