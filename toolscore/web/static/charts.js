// Bar charts over time. They are made of plain elements, so they fit any width and their text keeps its size.

import { h } from "./dom.js";

const DAY_SECONDS = 86_400;

/**
 * A chart with one bar for each point of `series`, which is `{stepSeconds, points: [{start, ...}]}` and is not empty.
 *
 * Each of `parts` is `{name, tone, value: point => number}`, and they are stacked from the bottom up.
 * `format` writes a value, and `addressOf(point)` is where a click on its bar leads.
 */
export function barChart({ title, series, parts, format, addressOf }) {
  const { points, stepSeconds } = series;
  const step = stepSeconds * 1000;
  const start = Date.parse(points[0].start);
  const end = Date.parse(points.at(-1).start) + step;
  const totalOf = (point) => parts.reduce((sum, part) => sum + part.value(point), 0);
  const highest = Math.max(0, ...points.map(totalOf));
  const label = (time) => timeLabel(time, stepSeconds, (end - start) / 1000);
  const describe = (point) => `${label(point.start)}: ${parts.map((part) => `${format(part.value(point))} ${part.name}`).join(", ")}`;

  const legend = parts.map((part) => h("span.key", h(`i.${part.tone}`), part.name));
  const caption = h(".caption.muted", legend);
  const bar = (point) => {
    const segments = parts.filter((part) => part.value(point) > 0).map((part) => sized(h(`i.${part.tone}`), { height: part.value(point) / highest }));
    const attributes = { href: addressOf(point), tabindex: -1, onpointerenter: () => caption.replaceChildren(describe(point)) };
    return sized(h("a", attributes, segments), { left: (Date.parse(point.start) - start) / (end - start), width: step / (end - start) });
  };

  const peak = points.find((point) => totalOf(point) === highest);
  const summary = highest > 0 ? `${title}. The most was at ${describe(peak)}` : `${title}: none`;
  const plot = h(".plot", { role: "img", "aria-label": summary, onpointerleave: () => caption.replaceChildren(...legend) }, points.filter(totalOf).map(bar));
  return h(
    "figure.card.chart",
    h("figcaption", h("h3", title), caption),
    h(".axis", highest > 0 ? format(highest) : "none"),
    plot,
    h(".axis", [start, (start + end) / 2, end].map((time) => h("span", label(time)))),
  );
}

/** Sets lengths as shares of the parent. The Content-Security-Policy allows this, but not a `style` attribute. */
function sized(element, shares) {
  for (const [property, share] of Object.entries(shares)) element.style[property] = `${share * 100}%`;
  return element;
}

function timeLabel(time, stepSeconds, spanSeconds) {
  const day = { month: "short", day: "numeric" };
  const clock = { hour: "numeric", minute: "2-digit", second: stepSeconds < 60 ? "2-digit" : undefined };
  if (stepSeconds >= DAY_SECONDS) return new Date(time).toLocaleString([], day);
  return new Date(time).toLocaleString([], spanSeconds >= DAY_SECONDS ? { ...day, ...clock } : clock);
}
