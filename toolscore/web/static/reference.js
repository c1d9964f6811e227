// /docs: the OpenAPI document as a page.

import { hasProof, send } from "./api.js";
import { action, badge, card, disclosure, empty, fill, h, heading, notice, table, withCode } from "./dom.js";
import { count, pretty } from "./format.js";
import { themeButton } from "./theme.js";
import { debounced } from "./visit.js";

const SHOWN = 200;
const GROUPS = { tools: "Tools", agent: "With an agent's key", admin: "With the admin token" };
const PARAMETERS = [
  ["Parameter", "name", (each) => each.name],
  ["In", "", (each) => each.in],
  ["Type", "wide", ({ schema }) => (schema.anyOf ?? [schema]).map((each) => each.enum?.join(" | ") ?? each.type).filter((each) => each !== "null").join(" or ")],
];

const list = h(".stack");
const filter = h("input.grow", { type: "search", placeholder: "Part of a route", "aria-label": "Filter", oninput: debounced(draw) });
const key = h("input.grow", { type: "password", required: true, placeholder: "An agent's key, to see its tools", "aria-label": "Key" });
let reference = { paths: {} };

function explain(operation) {
  const body = operation.requestBody?.content["application/json"]?.schema;
  const schema = reference.components.schemas[body?.$ref?.split("/").at(-1)] ?? body;
  return [
    h("p.prose", withCode(operation.description || operation.summary || "")),
    operation.parameters?.length > 0 && table(PARAMETERS, operation.parameters),
    schema && [h("span.muted", "Body"), h("pre", { tabindex: 0 }, pretty(schema))],
    h(".stack.tight", Object.entries(operation.responses).map(([status, { description }]) => h("p.muted", h("code", status), " ", withCode(description)))),
  ];
}

function draw() {
  const wanted = Object.entries(reference.paths).filter(([route]) => route.toLowerCase().includes(filter.value.trim().toLowerCase()));
  const operations = wanted.flatMap(([route, item]) => Object.entries(item).map(([verb, each]) => ({ route, verb, ...each })));
  const line = (each) => disclosure([badge(each.verb.toUpperCase()), " ", h("code", each.route)], () => explain(each));
  const group = ([tag, title]) => {
    const own = operations.filter((each) => each.tags?.includes(tag));
    const rest = own.length > SHOWN && h("p.muted", `And ${count(own.length - SHOWN, "other")}. Filter to find them.`);
    return own.length > 0 && card(title, own.slice(0, SHOWN).map(line), rest);
  };
  fill(list, operations.length > 0 ? Object.entries(GROUPS).map(group) : empty("No route matches."));
}

async function load(address, headers) {
  reference = await (await send(address, { headers })).json();
  draw();
}

const withKey = () => load("openapi.json", { authorization: `Bearer ${key.value.trim()}` });
const links = [h("a", { href: "openapi.json" }, "openapi.json"), h("a", { href: "./" }, "Dashboard"), themeButton()];
fill(document.body, h("main.alone.stack", heading("ToolScore API", links), h("form.row", key, action("Show", withKey, "submit")), h(".row", filter), list));
(hasProof() ? load("api/v1/admin/openapi.json") : Promise.reject())
  .catch(() => load("openapi.json"))
  .catch((error) => fill(list, notice(error.message)));
