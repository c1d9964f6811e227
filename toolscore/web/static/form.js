// A form for a tool's arguments, from its schema. What has no better control is written as JSON.

import { h } from "./dom.js";

/**
 * Returns the `fields` to show, `json()` for the arguments, and `typed()` for what each field holds.
 * Give that as `earlier` to the form of a changed schema, and it starts with the same values.
 */
export function schemaForm(schema, earlier = new Map()) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const all = Object.entries(schema.properties ?? {}).map(([name, property]) =>
    argumentField(name, simplified(property, schema), required.includes(name), earlier.get(name)),
  );
  if (!all.length) return freeForm(schema);
  // Joined as text, so that a long number reaches the tool as it was typed.
  const pairs = () => all.filter((each) => each.isGiven()).map(({ name, read }) => `${JSON.stringify(name)}:${read()}`);
  return {
    fields: all.map((each) => each.element),
    json: () => `{${pairs().join(",")}}`,
    typed: () => new Map(all.map(({ name, input }) => [name, input.value])),
  };
}

function argumentField(name, schema, isRequired, value = "") {
  const { input, read, hint, isText } = controlFor(schema, name);
  input.value = value;
  input.required = isRequired;
  if (schema.default != null) input.placeholder = typeof schema.default === "string" ? schema.default : JSON.stringify(schema.default);

  // An empty box leaves its argument out, unless this is ticked.
  const sendEmpty = h("input", { type: "checkbox", onchange: () => (input.required = isRequired && !sendEmpty.checked) });
  const emptyChoice = h("label.muted", { hidden: value !== "" }, sendEmpty, " Send an empty string");
  input.addEventListener("input", () => (emptyChoice.hidden = input.value !== ""));

  const notes = [isRequired ? "Required." : null, hint, schema.description].filter((each) => typeof each === "string");
  const label = h("label.field", h("span.name", name), input, notes.length > 0 && h("small", notes.join(" ")));
  const element = h(".argument", label, isText && emptyChoice);
  return { name, element, input, read, isGiven: () => input.value !== "" || sendEmpty.checked };
}

function freeForm(schema) {
  const typed = () => new Map();
  if (schema.additionalProperties === false) return { fields: h("p.muted", "It takes no arguments."), json: () => "{}", typed };
  const { input, read } = jsonControl("Arguments");
  input.placeholder = "{}";
  return { fields: h("label.field", "Arguments", input, h("small", "A JSON object.")), json: () => (input.value ? read() : "{}"), typed };
}

/** Through a local reference, and without the null that makes a value optional. */
function simplified(schema, root, depth = 0) {
  if (schema?.constructor !== Object || depth > 8) return {};
  const { $ref, anyOf, oneOf, ...own } = schema;
  const options = [anyOf ?? oneOf ?? []].flat().filter((each) => each?.type !== "null");
  const target = $ref?.startsWith?.("#/") && $ref.split("/").slice(1).reduce((part, key) => part?.[key], root);
  const types = [own.type ?? []].flat().filter((each) => each !== "null");
  return { ...simplified(target || (options.length === 1 && options[0]), root, depth + 1), ...own, ...(types.length === 1 && { type: types[0] }) };
}

function controlFor(schema, name) {
  const choices = Array.isArray(schema.enum) ? schema.enum : schema.type === "boolean" && [true, false];
  if (choices) {
    const options = choices.map((each) => h("option", { value: JSON.stringify(each) }, typeof each === "string" && each !== "" ? each : JSON.stringify(each)));
    const input = h("select", h("option", { value: "" }, schema.default == null ? "" : `(${schema.default})`), options);
    return { input, read: () => input.value };
  }
  if (schema.type === "string") {
    const input = h("textarea", { rows: 1, spellcheck: "false" });
    return { input, read: () => JSON.stringify(input.value), isText: true };
  }
  if (schema.type === "number" || schema.type === "integer") {
    const input = h("input", { type: "number", step: schema.type === "integer" ? 1 : "any" });
    return { input, read: () => (/^-?[1-9]\d*$/.test(input.value) ? input.value : Number(input.value)) };
  }
  return { ...jsonControl(name), hint: schema.type === "array" ? 'A JSON list, as in ["a", "b"].' : "JSON." };
}

function jsonControl(name) {
  const input = h("textarea.json", { rows: 1, spellcheck: "false" });
  const read = () => {
    try {
      JSON.parse(input.value);
    } catch (error) {
      input.focus();
      throw new Error(`${name} is not JSON. Text goes in double quotes. (${error.message})`);
    }
    return input.value;
  };
  return { input, read };
}
