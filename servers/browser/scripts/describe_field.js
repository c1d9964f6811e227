// What kind of field an element is, and what it holds. `fields.py` has the meaning of each key.
element => {
  const field = element.control ?? element;
  const role = field.getAttribute("role");
  const isInput = field.matches("input, textarea");
  const CHOICES = "[type=radio], [type=checkbox], :is([role=radio], [role=checkbox], [role=option]):not(label)";
  const isChecked = each => each.checked ?? (each.ariaChecked ?? each.ariaSelected) === "true";
  const labelOf = each => (each.getAttribute("aria-label") || each.labels?.[0]?.innerText || each.innerText).trim();

  function describe() {
    if (field.localName === "select") {
      const options = [...field.options].filter(each => !each.matches(":disabled"));
      return {
        kind: "select",
        value: [...field.selectedOptions].map(each => each.label),
        options: options.map(({label, value, index}) => ({label, value, index})),
      };
    }
    if (field.type === "file") return {kind: "file", value: [...field.files].map(each => each.name)};
    if (field.type === "radio" || /radio$/.test(role)) return {kind: "radio", value: isChecked(field)};
    if (field.type === "checkbox" || /checkbox$|^switch$|^option$/.test(role))
      return {kind: "checkbox", value: isChecked(field)};
    if (isInput && /^(button|submit|reset|image)$/.test(field.type)) return {kind: "other", value: ""};
    if (isInput) return {kind: role === "combobox" && field.readOnly ? "dropdown" : "text", value: field.value};
    if (field.isContentEditable) return {kind: "editor", value: field.innerText};
    if (role === "slider") return {kind: "slider", value: field.getAttribute("aria-valuenow") ?? ""};
    if (role === "combobox" || field.getAttribute("aria-haspopup") === "listbox")
      return {kind: "dropdown", value: field.innerText};
    const choices = [...field.querySelectorAll(CHOICES)];
    if (!choices.length) return {kind: "other", value: ""};
    return {
      kind: "group",
      value: choices.filter(isChecked).map(labelOf),
      options: choices.map((each, index) => ({label: labelOf(each), value: each.value ?? "", index})),
      takes_many: field.ariaMultiSelectable === "true"
        || choices.every(each => each.matches("[type=checkbox], [role=checkbox]")),
    };
  }

  const facts = describe();
  const hasFormat = /^(date|time|month|week|number|color|range)/.test(field.type);
  return {
    takes_many: Boolean(field.multiple),
    format: hasFormat ? field.type : "",
    has_suggestions: isInput && role === "combobox",
    is_secret: isInput && (field.type === "password" || getComputedStyle(field).webkitTextSecurity !== "none"),
    is_disabled: field.matches(":disabled, [aria-disabled=true]"),
    is_read_only: facts.kind === "text" && field.readOnly,
    options: [],
    ...facts,
  };
}
