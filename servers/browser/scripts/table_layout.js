// Works out which column each cell of a table or grid is in, and how much of the table is not in the page.
// Returns, for each table among `elements`, its rows. A row has `cells` with their columns, and `fillers`, which are
// the texts for the columns in which it has no cell of its own.
elements => {
  const TABLES = "table:not([role]), [role=table], [role=grid], [role=treegrid]";
  const ROWS = "tr:not([role]), [role=row]";
  const HEADINGS = "[role=columnheader], thead th, tr:not(:has(> td:not(:empty))) > th";
  const CELLS = ":is(td, th):not([role]), [role=cell], [role=gridcell], [role=rowheader], [role=columnheader]";
  const HOW_TO_SEE_MORE = "For the rest, scroll with a row's ref or turn the page.";
  const MAX_REPEATED_CHARS = 40;
  const number = (each, name) => parseInt(each.getAttribute(name)) || 0;
  const isShown = each => getComputedStyle(each).visibility === "visible";

  function holder(element, selector) {
    for (let each = element; each = each.assignedSlot ?? each.parentElement ?? each.getRootNode().host;)
      if (each.matches(selector)) return each;
  }

  function shortText(cell) {
    const text = cell.innerText.trim().replace(/\s+/g, " ");
    return text.length > MAX_REPEATED_CHARS ? `${text.slice(0, MAX_REPEATED_CHARS)}…` : text;
  }

  function placeCells(rows) {
    let above = [];  // the cells that reach down into later rows
    for (const [position, row] of rows.entries()) {
      const at = row.index || position;
      const isInGroup = ({element}) => !element.matches("td, th")  // an HTML cell ends with its <tbody>
        || element.parentElement.parentElement === row.element.parentElement;
      above = above.filter(each => each.firstRow <= at && at < each.endRow && isInGroup(each));
      row.above = above.filter(each => each.firstRow < at);
      let column = 0;
      row.cells = (cellsOfRow.get(row.element) ?? []).map(element => {
        while (row.above.some(each => each.column <= column && column < each.endColumn)) column++;
        if (number(element, "aria-colindex")) column = number(element, "aria-colindex") - 1;
        const height = element.rowSpan === 0 ? Infinity : number(element, "aria-rowspan") || element.rowSpan || 1;
        const width = number(element, "aria-colspan") || element.colSpan || 1;
        return {element, column, endColumn: column += width, firstRow: at, endRow: at + height};
      }).filter(each => isShown(each.element));
      above.push(...row.cells.filter(each => each.endRow > at + 1));
    }
  }

  function fillerFor(row, column) {
    const covers = each => each.column <= column && column < each.endColumn;
    const left = row.cells.find(covers), cell = left ?? row.above.find(covers);
    const text = cell ? shortText(cell.element) : "";
    if (!text || cell.element.matches(HEADINGS)) return text;
    return left || column > cell.column ? "[as left]" : `[as above: ${text}]`;
  }

  function ranges(numbers) {
    const sorted = [...new Set(numbers)].sort((a, b) => a - b), all = new Set(sorted);
    const firsts = sorted.filter(each => !all.has(each - 1)), lasts = sorted.filter(each => !all.has(each + 1));
    return firsts.map((first, at) => first === lasts[at] ? `${first}` : `${first}-${lasts[at]}`).join(", ");
  }

  function describePart(noun, shown, total, isNumbered) {
    const count = new Set(shown).size;
    if (total >= 0 && total <= count) return "";
    const whole = total < 0 ? "an unknown number" : total;
    return isNumbered ? `${noun} ${ranges(shown)} of ${whole}` : `${count} of ${whole} ${noun}`;
  }

  function layOut(table, rowElements) {
    const rows = rowElements.map(element => ({element, index: number(element, "aria-rowindex")}));
    const isNumbered = rows.every(each => each.index);
    if (isNumbered) rows.sort((a, b) => a.index - b.index);
    else rows.forEach(each => each.index = 0);
    placeCells(rows);
    const cells = rows.flatMap(each => each.cells);
    const columns = [...new Set(cells.map(each => each.column))].sort((a, b) => a - b);
    for (const row of rows) {
      const isAcrossTable = row.cells.length === 1 && !row.above.length && row.cells[0].column === columns[0]
        && row.cells[0].endColumn > columns.at(-1);
      const end = isAcrossTable ? 0 : Math.max(0, ...[...row.cells, ...row.above].map(each => each.endColumn));
      const free = columns.filter(column => column < end && !row.cells.some(each => each.column === column));
      row.fillers = Object.fromEntries(free.map(column => [column, fillerFor(row, column)]));
    }
    const hasColumnNumbers = cells.some(each => each.element.hasAttribute("aria-colindex"));
    const rowNumbers = rows.map((each, position) => each.index || position);
    const parts = [
      describePart("rows", rowNumbers, number(table, "aria-rowcount"), isNumbered),
      describePart("columns", columns.map(each => each + 1), number(table, "aria-colcount"), hasColumnNumbers),
    ].filter(Boolean);
    const headings = parts[0]?.includes("rows") ? " Rows of headings count too." : "";
    const notice = parts.length ? `[The page holds only ${parts.join(" and ")}.${headings} ${HOW_TO_SEE_MORE}]` : "";
    return {rows, notice};
  }

  const cellsOfRow = Map.groupBy(elements.filter(each => each.matches(CELLS)), each => holder(each, ROWS));
  const rowsOfTable = Map.groupBy(elements.filter(each => each.matches(ROWS)), each => holder(each, TABLES));
  rowsOfTable.delete(undefined);
  return new Map([...rowsOfTable].map(([table, rows]) => [table, layOut(table, rows)]));
}
