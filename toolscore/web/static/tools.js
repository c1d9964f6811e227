import { admin, get, parse, path } from "./api.js";
import { action, card, disclosure, empty, fill, h, heading, link, notice, pager, table } from "./dom.js";
import { schemaForm } from "./form.js";
import { count, duration, percent, pretty, score, state, trend } from "./format.js";
import { showResult } from "./results.js";
import { pinningCard } from "./servers.js";
import { debounced } from "./visit.js";

const PAGE = 50;
const asked = { query: "", offset: 0 }; // kept, for coming back from a tool

const COLUMNS = [
  ["Tool", "name", (each) => link(each.name, "tools", each.name)],
  ["Score", "", (each) => (each.withheld ? state("withheld") : score(each))],
  ["Trend", "", (each) => trend(each)],
  ["Calls", "number.optional", (each) => each.calls.toLocaleString()],
  ["Success", "number.optional", (each) => percent(each.successRate)],
  ["p95", "number.optional", (each) => duration(each.p95Ms)],
  ["Description", "wide.optional", (each) => each.summary],
];

export const toolsPage = (visit, name) => (name ? oneTool(visit, name) : allTools(visit));

async function allTools(visit) {
  const list = h(".stack");
  const look = (changes) => Object.assign(asked, changes) && refresh();
  const search = h("input.grow", {
    type: "search",
    value: asked.query,
    placeholder: "A name, or what you want done",
    "aria-label": "Search the tools",
    oninput: debounced(() => look({ query: search.value, offset: 0 })),
  });
  const load = async () => ({ ...asked, ...(await get("tools", { ...asked, limit: PAGE })) });
  const refresh = await visit.watch(3000, load, ({ tools, total, note, offset, query }) => {
    if (!total) return fill(list, query ? empty("No tool matches. Try other words.") : empty("There are no tools yet. Add a server with ", h("code", "toolscore add"), "."));
    const words = [`${count(total, "tool")}. `, tools.some((each) => each.calls && each.certainty < 0.5) && "A score with ? rests on few calls. ", note];
    fill(list, table(COLUMNS, tools), pager(offset, PAGE, total, (to) => look({ offset: to }), words));
  });
  return [heading("Tools"), h(".row", search), list];
}

async function oneTool(visit, name) {
  const reasons = h(".stack");
  const load = () => get(path("tools", name));
  const [{ definition, server, withheld }, agents] = await Promise.all([load(), get("agents")]);
  const refresh = await visit.watch(3000, load, (tool) =>
    fill(reasons, tool.change ? pinningCard(name, tool.change) : tool.withheld && notice(`It is withheld: ${tool.withheld}.`), reasonsCard(tool)),
  );
  return [
    heading(name, h("span.muted", "of ", link(server, "servers", server))),
    h("p.prose", definition.description),
    reasons,
    !withheld && trial(visit, name, definition.inputSchema, agents, refresh),
    card(null, disclosure("Definition", () => h("pre", { tabindex: 0 }, pretty(definition)))),
  ];
}

function reasonsCard(tool) {
  const figures = {
    Score: score(tool),
    Calls: tool.calls.toLocaleString(),
    Success: percent(tool.successRate),
    p50: duration(tool.p50Ms),
    p95: duration(tool.p95Ms),
    "Callers' faults": tool.callerFaults.toLocaleString(),
    Trend: trend(tool, 200, 32) ?? "–",
  };
  return card(
    null,
    h("dl.figures", Object.entries(figures).map(([title, value]) => h("div", h("dt", title), h("dd", value)))),
    tool.commonestError && h("p", h("span.muted", "Commonest error: "), tool.commonestError),
  );
}

function trial(visit, name, schema, agents, refresh) {
  const form = schemaForm(schema);
  const agent = h("select", agents.filter((each) => each.state === "active").map((each) => h("option", each.name)));
  const workspace = h("input", { value: "default", required: true });
  const outcome = h(".stack", { "aria-live": "polite" }, h("p.muted", "The result appears here."));
  const call = async () => {
    const options = { method: "POST", body: form.json(), signal: visit.signal, accept: [403, 429] };
    fill(outcome, h("p.muted", "Running. If it needs approval, that is under ", h("a", { href: "#/waiting", target: "_blank" }, "Waiting"), " (in a new tab: leaving this page cancels the call)."));
    try {
      const response = await admin(path("agents", agent.value, "tools", name), { workspace: workspace.value, run: "dashboard" }, options);
      const result = parse(await response.text());
      fill(outcome, h(".row", state(result.isError ? "failed" : "ok")), showResult(result));
    } catch (error) {
      fill(outcome, notice(error.message));
    }
    refresh();
  };
  const who = h(".row", h("label.field.grow", "As the agent", agent), h("label.field.grow", "In the workspace", workspace));
  return h(
    ".columns",
    card("Try it", h("form.stack", form.fields, who, h(".row", action("Call", call, "primary.submit")))),
    card("Result", outcome),
  );
}
