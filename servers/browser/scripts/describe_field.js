// What kind of field an element is, and what it holds. `fields.py` has the meaning of each key.
element => {
  const field = element.control ?? element;
  const role = field.getAttribute("role");
  const isInput = field.matches("input, textarea");
  const CHOICES = "[type=radio], [type=checkbox], :is([role=radio], [role=checkbox], [role=option]):not(label)";
  const isChecked = each => each.checked ?? (each.ariaChecked ?? each.ariaSelected) === "true";
  const labelOf = each => (each.getAttribute("aria-label") || each.labels?.[0]?.innerText || each.innerText).trim();

  const optionsOf = select => [...select.options].filter(each => !each.matches(":disabled"))
    .map(({label, value, index}) => ({label, value, index}));

  function describePicker() {
    const tomSelect = (field.closest(".ts-wrapper")?.previousElementSibling ?? field).tomselect;
    if (tomSelect) {  // which can also stand in for an <input>, and keeps the options that it has fetched to itself
      const label = value => `${tomSelect.options[value][tomSelect.settings.labelField]}`.trim();
      return {
        value: tomSelect.items.filter(Boolean).map(label),
        options: Object.keys(tomSelect.options).map((value, index) => ({label: label(value), value, index})),
        takes_many: tomSelect.settings.mode === "multi",
      };
    }
    const select = field.closest(".choices")?.querySelector("select")
      ?? field.closest(".select2-container")?.previousElementSibling;
    if (!select?.multiple) return null;
    return {value: [...select.selectedOptions].map(each => each.label), options: optionsOf(select), takes_many: true};
  }

  // The text in the smallest box around the field that has any, if that box holds no other field.
  function textAround() {
    let box = field.parentElement;
    while (box && !box.innerText.trim()) box = box.parentElement;
    return box?.querySelectorAll("input:not([type=hidden]), textarea").length === 1 ? box.innerText : "";
  }

  function describe() {
    const picker = (isInput || role === "combobox" || field.tomselect) && describePicker();
    if (picker) return {kind: "picker", ...picker};
    if (field.localName === "select")
      return {kind: "select", value: [...field.selectedOptions].map(each => each.label), options: optionsOf(field)};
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
    text_around: isInput && role === "combobox" ? textAround() : "",
    is_secret: isInput && (field.type === "password" || getComputedStyle(field).webkitTextSecurity !== "none"),
    is_disabled: field.matches(":disabled, [aria-disabled=true]"),
    is_read_only: facts.kind === "text" && field.readOnly,
    options: [],
    ...facts,
  };
}
