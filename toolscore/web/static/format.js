// Numbers, times and states, as the pages show them.

import { badge, h } from "./dom.js";

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const pretty = (value) => JSON.stringify(value, null, 2);

/** A large number in a few characters, such as 1.25M. */
export function compact(number) {
  if (number < 10_000) return Math.round(number).toLocaleString();
  return number.toLocaleString([], { notation: "compact", maximumSignificantDigits: 3 });
}

/** A value as JSON, so that "123" and 123 differ. A text of several lines keeps its lines, between triple quotes. */
export function literal(value) {
  const hasLines = typeof value === "string" && value.includes("\n");
  return hasLines ? `"""\n${value}"""` : JSON.stringify(value);
}

/** It is 100% only if no call failed, and 0% only if none worked. */
export function successRate({ successRate: share, toolErrors, serverFaults }) {
  if (share == null) return "–";
  const percent = share * 100;
  if (percent > 99 && toolErrors + serverFaults > 0) return `${Math.min(Math.floor(percent * 10) / 10, 99.9).toFixed(1)}%`;
  if (percent > 0 && percent < 1) return `${Math.max(percent, 0.1).toFixed(1)}%`;
  return `${Math.round(percent)}%`;
}

const oneDecimal = (number) => number.toLocaleString([], { maximumFractionDigits: 1 });

export function duration(milliseconds) {
  if (milliseconds == null) return "–";
  if (milliseconds < 1000) return `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;
  const seconds = milliseconds / 1000;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${oneDecimal(seconds / 60)} min`;
  return `${oneDecimal(seconds / 3600)} h`;
}

export function fileSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMG"[power]}B` : count(bytes, "byte");
}

export function moment(text) {
  const date = new Date(text);
  const isToday = date.toDateString() === new Date().toDateString();
  return h("time", { datetime: text, title: date.toString() }, isToday ? date.toLocaleTimeString() : date.toLocaleString());
}

export const momentAt = (unixSeconds) => moment(new Date(unixSeconds * 1000).toISOString());

/** Like `moment`, but with the date even if that is today. */
export function datedMoment(text) {
  const date = new Date(text);
  return h("time", { datetime: text, title: date.toString() }, date.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }));
}

const TONES = {
  good: ["ok", "running", "active"],
  bad: ["tool_error", "server_fault", "failed", "revoked", "withheld"],
  muted: ["idle", "disabled", "stopped", "cancelled", "asked"],
};
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "warn";
export const state = (word) => badge(word.replace("_", " "), toneOf(word));

const scoreTone = (points) => (points >= 80 ? "good" : points >= 50 ? "warn" : "bad");

export const isUncertain = ({ calls, certainty }) => calls > 0 && certainty < 0.5;

export function score({ score, calls, certainty }) {
  if (!calls) return h("span.muted", "untried");
  const doubt = isUncertain({ calls, certainty }) && "It comes from only a few calls, or from old ones.";
  return h(`span.score.${scoreTone(score)}`, { title: doubt }, `${score}${doubt ? "?" : ""}`);
}

export function trend({ trend: scores, score }, width = 90, height = 22) {
  if (scores.length < 2) return null;
  const [picture, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const point = (value, index) => `${1 + (index * (width - 2)) / (scores.length - 1)},${1 + ((100 - value) * (height - 2)) / 100}`;
  const label = `From ${scores[0]} to ${scores.at(-1)} over the last ${scores.length} calls`;
  const attributes = { width, height, role: "img", "aria-label": label, class: `trend ${scoreTone(score)}` };
  for (const [name, value] of Object.entries(attributes)) picture.setAttribute(name, value);
  line.setAttribute("points", scores.map(point).join(" "));
  picture.append(line);
  return picture;
}

export function difference(lines) {
  const tones = { "+": "good", "-": "bad" };
  return h("pre.whole", lines.map((line) => h(`span.${tones[line[0]] ?? "muted"}`, `${line}\n`)));
}
