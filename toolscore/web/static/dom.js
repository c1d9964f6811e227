// Building the page. Every string becomes a text node or an attribute, never markup.

import { encodeName } from "./names.js";

/** `h("a.name", {href}, "text")`. Null and false children are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(Infinity).filter((each) => each != null && each !== false && each !== "");

/** Replaces the children, and keeps the keyboard's place if what had the focus is drawn again. */
export function fill(element, ...children) {
  const placeOf = (each) => each.dataset.key ?? each.getAttribute("href");
  const place = element.contains(document.activeElement) && placeOf(document.activeElement);
  element.replaceChildren(...present(children));
  if (place) [...element.querySelectorAll("a, [data-key]")].find((each) => placeOf(each) === place)?.focus();
}

export const link = (text, ...path) => h("a", { href: `#/${path.map(encodeName).join("/")}` }, text);
export const code = (text) => h("code", text);
export const empty = (...words) => h("p.empty", words);
export const badge = (text, tone = "muted") => h(`span.badge.${tone}`, text);
export const notice = (text, tone = "bad") => h(`.notice.${tone}`, { role: tone === "bad" ? "alert" : null }, text);
export const card = (title, ...children) => h("section.card.stack", title && h("h2", title), children);
export const heading = (title, ...beside) => h(".row", h("h1.grow", title), beside);

/** The gateway's own sentences put commands between backticks. Those parts are shown as code, and stay text. */
export const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? code(part) : part));

/** A row of large figures, from an object that has each one under its title. */
export const figures = (byTitle) => h("dl.figures", Object.entries(byTitle).map(([title, value]) => h("div", h("dt", title), h("dd", value))));

/** Each column is `[title, classes, row => cell]`. On a phone, a "stacked" table wraps each row over several lines. */
export function table(columns, rows, tableClasses = "") {
  const headings = columns.map(([title, classes]) => h(`th.${classes.replace(/name|muted/, "")}`, { scope: "col" }, title));
  const cellOf = (row, [title, classes, cell]) => h(`td.${classes}`, { "data-title": typeof title === "string" && title }, cell(row));
  const body = rows.map((row) => h("tr", columns.map((column) => cellOf(row, column))));
  return h(`.table.${tableClasses}`, h("table", h("thead", h("tr", headings)), h("tbody", { onmouseover: titleClippedCell }, body)));
}

/** A cell that is too narrow for its text shows all of it as a tooltip. */
function titleClippedCell({ target }) {
  const cell = target.closest("td");
  if (cell && cell.scrollWidth > cell.clientWidth) cell.title = cell.textContent;
}

export const lastPageOffset = (total, size) => Math.floor((total - 1) / size) * size;

/** The line under one page of a list: which part of it is shown, then `words`, and buttons that call `turnTo(offset)`. */
export function pager(offset, size, total, turnTo, ...words) {
  const turn = (label, to) => h("button.small", { "data-key": label, disabled: to === offset || to >= total, onclick: () => turnTo(to) }, label);
  const range = total > size && `${(offset + 1).toLocaleString()} to ${Math.min(offset + size, total).toLocaleString()} of `;
  return h(".row", h("span.grow.muted", { role: "status" }, range, words), total > size && [turn("Previous", Math.max(offset - size, 0)), turn("Next", offset + size)]);
}

/** A button that shows a failure of its work beside itself, and takes no second press meanwhile. */
export function action(label, work, classes = "", key = label) {
  const trouble = h("span.bad", { role: "alert" });
  const button = h(`button.${classes}`, { type: classes.includes("submit") ? "submit" : "button", "data-key": key }, label);
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    if (button.ariaDisabled === "true" || (button.type === "submit" && !button.form.reportValidity())) return;
    button.ariaDisabled = "true";
    trouble.remove();
    try {
      await work();
    } catch (error) {
      fill(trouble, " ", withCode(error.message));
      button.after(trouble);
    } finally {
      button.ariaDisabled = "false";
    }
  });
  return button;
}

/** Text to copy. */
export function snippet(text) {
  const copy = navigator.clipboard && h(".row", action("Copy", () => navigator.clipboard.writeText(text), "small"));
  return h(".stack.tight", h("pre", text), copy);
}

export function disclosure(summary, draw, open = false) {
  const details = h("details", { open }, h("summary", summary));
  // Drawn when it is first opened, since there may be thousands.
  details.addEventListener("toggle", async () => details.append(h(".stack", await draw())), { once: true });
  return details;
}
