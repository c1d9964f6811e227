// A form for a tool's arguments, from its schema. What has no better control is written as JSON.

import { h } from "./dom.js";

export function schemaForm(schema) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const controls = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const own = simplified(property, schema);
    return { name, about: own, isRequired: required.includes(name), ...controlFor(own, name) };
  });
  if (!controls.length) return freeForm(schema);
  const fields = controls.map(({ name, about, isRequired, input, hint }) => {
    input.required = isRequired;
    if ("default" in about && about.default !== null) input.placeholder = typeof about.default === "string" ? about.default : JSON.stringify(about.default);
    const notes = [isRequired ? "Required." : null, hint, about.description].filter((each) => typeof each === "string");
    return h("label.field", h("span.name", name), input, notes.length > 0 && h("small", notes.join(" ")));
  });
  const given = () => controls.filter(({ input }) => input.value !== "");
  // Joined as text, so that a long number reaches the tool as it was typed.
  return { fields, json: () => `{${given().map(({ name, read }) => `${JSON.stringify(name)}:${read()}`)}}` };
}

function freeForm(schema) {
  if (schema.additionalProperties === false) return { fields: h("p.muted", "It takes no arguments."), json: () => "{}" };
  const { input, read } = jsonControl("Arguments");
  input.placeholder = "{}";
  return { fields: h("label.field", "Arguments", input, h("small", "A JSON object.")), json: () => (input.value ? read() : "{}") };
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
    const options = choices.map((each) => h("option", { value: JSON.stringify(each) }, typeof each === "string" ? each : JSON.stringify(each)));
    const input = h("select", h("option", { value: "" }, schema.default == null ? "" : `(${schema.default})`), options);
    return { input, read: () => input.value };
  }
  if (schema.type === "string") {
    const input = h("textarea", { rows: 1, spellcheck: "false" });
    return { input, read: () => JSON.stringify(input.value) };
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
