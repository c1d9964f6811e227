// The frame as HTML that says what a person sees: with shadow roots, the text that CSS adds, the numbers of lists
// and the rows of grids in their order, and without what is hidden.
({appearance, tableLayout, partialLists}) => {
  const KEPT = ["href", "src", "alt", "role", "start"];
  const appearances = appearance({onlyNumbers: false});
  const elements = [...appearances.keys()].filter(each => typeof each.matches === "function");
  const tables = tableLayout(elements);
  const lists = partialLists(elements);
  const notices = new Map(lists.map(({items, notice}) => [items[0], notice]));
  const inPlaceOf = new Map();  // a virtual list reuses its elements, so they are not in the order that it shows
  for (const {items} of lists.filter(each => each.isOrdered)) {
    const all = new Set(items);
    elements.filter(each => all.has(each)).forEach((place, index) => inPlaceOf.set(place, items[index]));
  }
  const written = new Set();  // the cells that are already in their table
  const escape = text => text.replace(/[&<"]/g, each => `&#${each.charCodeAt(0)};`);
  const paragraph = text => text ? `<p>${escape(text)}</p>` : "";

  function textHtml(text, parent) {
    const {isStruck, isInvisible} = appearances.get(parent);
    if (!text.trim()) return text;
    if (getComputedStyle(parent).visibility !== "visible") return "";
    const [, before, words, after] = text.match(/^(\s*)(.*\S)(\s*)$/s);
    let html = escape(words);
    if (isStruck) html = parent.closest("pre, code") ? `~~${html}~~` : `<del>${html}</del>`;
    if (isInvisible) html = `[invisible: ${html}]`;
    return before + html + after;
  }

  function insideHtml(element) {
    const {before, children, after} = appearances.get(element);
    const childHtml = each => each.nodeType === Node.TEXT_NODE
      ? textHtml(each.data, element) : html(inPlaceOf.get(each) ?? each);
    const parts = [textHtml(before?.text ?? "", element), ...children.map(childHtml)];
    return [...parts, textHtml(after?.text ?? "", element)].join("").replace(/<\/del>(\s*)<del>/g, "$1");
  }

  function cellHtml(cell) {
    const sort = /^(none|)$/.test(cell.ariaSort ?? "") ? "" : ` (sorted ${escape(cell.ariaSort)})`;
    const tag = cell.matches("th, [role=columnheader]") ? "th" : "td";
    return `<${tag}>${insideHtml(cell)}${sort}</${tag}>`;
  }

  function tableHtml(table, {rows, notice}) {
    const cells = rows.flatMap(each => each.cells.map(cell => cell.element));
    const isPageLayout = table.querySelector("table") && !cells.some(each => each.matches("th, [role=columnheader]"));
    if (isPageLayout && !notice && !table.caption) return cells.map(each => `<div>${insideHtml(each)}</div>`).join("");
    // A grid with pinned columns has several elements for one row.
    const lines = [...Map.groupBy(rows, each => each.index || each).values()].map(parts => {
      const columns = [];
      for (const [column, text] of parts.flatMap(each => Object.entries(each.fillers)))
        columns[column] = `<td>${escape(text)}</td>`;
      for (const {element, column} of parts.flatMap(each => each.cells)) columns[column] = cellHtml(element);
      const selected = parts[0].element.ariaSelected === "true" ? " (selected)" : "";
      return `<tr>${columns.join("").replace(/(?=<\/t[dh]>$)/, selected)}</tr>`;
    });
    cells.forEach(each => written.add(each));
    const rest = insideHtml(table).replace(/<\/?(caption|colgroup|col|thead|tbody|tfoot|tr)\b[^>]*>/g, " ");
    return `${paragraph(notice)}<div>${rest}</div><table>${lines.join("")}</table>`;
  }

  // Markdown can only count upwards in digits. Any other list becomes bullets that begin with their own markers.
  const hasOwnMarkers = list => list?.localName !== "ol" || [...list.children].filter(each => appearances.has(each))
    .some((item, index) => appearances.get(item).marker !== `${list.start + index}.` || list.start < 0);
  const numberedLists = new Set(elements.filter(each => each.localName === "ol" && !hasOwnMarkers(each)));

  function html(element) {
    if (!appearances.has(element) || written.has(element) || element.localName === "iframe") return "";
    if (getComputedStyle(element).webkitTextSecurity !== "none") return "";
    if (element.localName === "textarea") return element.value ? `<pre>${escape(element.value)}</pre>` : "";
    if (tables.has(element)) return tableHtml(element, tables.get(element));
    const {marker} = appearances.get(element);
    const number = marker && !numberedLists.has(element.parentElement) ? `${escape(marker)} ` : "";
    const inside = insideHtml(element).replace(/^(\s*<(p|div)>)*/, opening => opening + number);
    if (element.matches("slot, s, del, strike, span:not([role])")) return inside;
    const tag = element.localName === "ol" && !numberedLists.has(element) ? "ul" : element.localName;
    const attributes = KEPT.filter(name => element.hasAttribute(name))
      .map(name => ` ${name}="${escape(element.getAttribute(name))}"`);
    const end = /^(br|hr|img|input)$/.test(tag) ? "" : `</${tag}>`;
    const notice = notices.has(element) ? `<${tag}>${escape(notices.get(element))}${end}` : "";
    return `${notice}<${tag}${attributes.join("")}>${inside}${end}`;
  }

  return html(document.body ?? document.documentElement);
}
