// One tool: its score and the reasons for it, a form to call it, and its definition.

import { api, get, orNullIfMissing, parse, path } from "./api.js";
import { action, card, empty, figures, fill, h, heading, link, notice, withCode } from "./dom.js";
import { filteredLink } from "./filters.js";
import { schemaForm } from "./form.js";
import { count, duration, isUncertain, moment, pretty, score, state, successRate, trend } from "./format.js";
import { changeCard, getChanges } from "./pins.js";
import { showResult } from "./results.js";

export async function toolPage(visit, name) {
  const about = h(".stack");
  const definition = h("pre", { tabindex: 0 });
  const definitionCard = card(null, h("details", h("summary", "Definition"), definition));
  const trial = new Trial(visit, name, () => refresh());

  const load = async () => {
    const [tool, agents] = await Promise.all([orNullIfMissing(get(path("tools", name))), get("agents")]);
    const changes = tool?.change ? await getChanges(tool.server) : [];
    return { tool, agents, change: changes.find((each) => each.tool === tool.upstreamName) };
  };
  const draw = ({ tool, agents, change }) => {
    definitionCard.hidden = !tool;
    trial.element.hidden = !tool || Boolean(tool.withheld);
    if (!tool) return fill(about, heading(name), empty("The gateway has no such tool now. ", filteredLink("See its calls", "calls", { tool: name }), "."));
    fill(
      about,
      heading(name, h("span.muted", "of ", link(tool.server, "servers", tool.server))),
      tool.isFailing && failingNotice(tool),
      h("p.prose", tool.definition.description),
      change ? changeCard(tool.server, change) : tool.withheld && notice(withCode(`It is withheld: ${tool.withheld}.`)),
      reasonsCard(tool),
    );
    definition.textContent = pretty(tool.definition);
    trial.update(tool.definition.inputSchema, agents);
  };
  const refresh = await visit.watch(3000, load, draw);
  return [about, trial.element, definitionCard];
}

function failingNotice({ currentError }) {
  if (!currentError) return notice("It is failing.");
  const { since, text } = currentError;
  return notice([h("b", "Failing since ", moment(since)), `, ${count(currentError.count, "time")} with this error:\n`, text]);
}

function reasonsCard(tool) {
  const owner = tool.name.slice(`${tool.recordedName}@`.length); // an agent's private tool is named tool@agent
  const ofTool = { tool: tool.recordedName, agent: owner };
  return card(
    null,
    figures({
      Score: score(tool),
      Calls: tool.calls.toLocaleString(),
      Success: successRate(tool),
      p50: duration(tool.p50Ms),
      p95: duration(tool.p95Ms),
      "Callers' faults": tool.callerFaults.toLocaleString(),
      Trend: trend(tool, 200, 32) ?? "–",
    }),
    h("small.muted", "Calls and Success count only the calls that worked, or that failed through the tool or its server.", isUncertain(tool) && " A score with ? comes from only a few calls, or from old ones."),
    !tool.isFailing && tool.commonestError && h("p", h("span.muted", "It is not failing now. Its commonest error was: "), tool.commonestError),
    h(
      ".row.spaced",
      filteredLink("Its report", "report", ofTool),
      filteredLink("Its calls", "calls", ofTool),
      filteredLink("Its failed calls", "calls", { ...ofTool, failed: true }),
    ),
  );
}

/** A form that calls the tool, and the result of the last call. */
class Trial {
  #fields = h(".stack");
  #agent = h("select");
  #workspace = h("input", { value: "default", required: true });
  #outcome = h(".stack", { "aria-live": "polite" }, h("p.muted", "The result appears here."));
  #resultCard = card("Result", this.#outcome);
  #form;
  #drawnSchema;

  constructor(visit, name, afterCall) {
    const call = async () => {
      await this.#call(name, this.#form.json(), visit.signal);
      afterCall();
    };
    const who = h(".row", h("label.field.grow", "As the agent", this.#agent), h("label.field.grow", "In the workspace", this.#workspace));
    const form = h("form.stack", this.#fields, who, h(".row", action("Call", call, "primary.submit")));
    this.element = h(".columns", card("Try it", form), this.#resultCard);
  }

  /** Follows changes to the tool's schema and to the agents, and keeps what the user has typed and chosen. */
  update(schema, agents) {
    if (JSON.stringify(schema) !== this.#drawnSchema) {
      this.#drawnSchema = JSON.stringify(schema);
      this.#form = schemaForm(schema, this.#form?.typed());
      fill(this.#fields, this.#form.fields);
    }
    const names = agents.filter((each) => each.state === "active").map((each) => each.name);
    const listed = [...this.#agent.options].map((option) => option.value);
    // A revoked agent stays listed, or the next call would be made as another one unnoticed.
    this.#agent.append(...names.filter((each) => !listed.includes(each)).map((each) => h("option", { value: each }, each)));
  }

  async #call(name, body, signal) {
    const waiting = h("a", { href: "#/waiting", target: "_blank" }, "Waiting");
    this.#show(h("p.muted", "Running. If it needs approval, that is under ", waiting, " (in a new tab: leaving this page cancels the call)."));
    try {
      const route = path("agents", this.#agent.value, "tools", name);
      const query = { workspace: this.#workspace.value, run: "dashboard" };
      const response = await api(route, query, { method: "POST", body, signal, accept: [403, 429] });
      const result = parse(await response.text());
      this.#show(h(".row", state(result.isError ? "failed" : "ok")), showResult(result));
    } catch (error) {
      this.#show(notice(withCode(error.message)));
    }
  }

  #show(...content) {
    fill(this.#outcome, content);
    this.#resultCard.scrollIntoView({ block: "nearest" });
  }
}
