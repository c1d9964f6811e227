// The period that a page covers. Its address has either `period`, such as 24h, or `since` and `until` in Unix seconds.

import { h } from "./dom.js";

const HOUR = 3600;
const DAY = 24 * HOUR;
const PERIODS = new Map([
  ["1h", { title: "Last hour", seconds: HOUR }],
  ["24h", { title: "Last 24 hours", seconds: DAY }],
  ["7d", { title: "Last 7 days", seconds: 7 * DAY }],
  ["30d", { title: "Last 30 days", seconds: 30 * DAY }],
]);
const CUSTOM = "custom";

export const PERIOD_FILTERS = ["period", "since", "until"];
export const unixSeconds = (time) => new Date(time).getTime() / 1000;

/** The `since` and `until` to send to the gateway. */
export function timeRange(filters) {
  const period = filters.get("period");
  if (!period) return filters.pick(["since", "until"]);
  if (!PERIODS.has(period)) throw new Error(`The period must be one of ${[...PERIODS.keys()].join(", ")}. Choose one from the list.`);
  return { since: Date.now() / 1000 - PERIODS.get(period).seconds };
}

/** A list of periods, and boxes for any other. `defaultTitle` names the period of a page whose address has none. */
export function periodControls(filters, defaultTitle) {
  const boxes = [timeBox(filters, "since", "From"), timeBox(filters, "until", "Until")];
  const isCustom = !filters.get("period") && Boolean(filters.get("since") || filters.get("until"));
  const custom = h(".row", { hidden: !isCustom }, boxes);

  const others = [...PERIODS].filter(([, { title }]) => title !== defaultTitle);
  const select = h(
    "select",
    { "aria-label": "Period" },
    h("option", { value: "" }, defaultTitle),
    others.map(([value, { title }]) => h("option", { value, selected: value === filters.get("period") }, title)),
    h("option", { value: CUSTOM, selected: isCustom }, "Another period"),
  );
  select.addEventListener("change", () => {
    custom.hidden = select.value !== CUSTOM;
    for (const input of custom.querySelectorAll("input")) input.value = "";
    filters.change({ period: select.value === CUSTOM ? null : select.value, since: null, until: null });
  });
  return [select, custom];
}

function timeBox(filters, name, label) {
  const onchange = ({ target }) => filters.change({ [name]: target.value && unixSeconds(target.value) });
  return h("label", `${label} `, h("input", { type: "datetime-local", step: 1, value: localTime(filters.get(name)), onchange }));
}

/** Unix seconds as the value of a datetime-local input, which is in the browser's time zone. */
function localTime(seconds) {
  const date = new Date(parseFloat(seconds) * 1000);
  if (Number.isNaN(date.getTime())) return "";
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, "2000-01-01T00:00:00".length);
}
