// Figures as people read them. Every time is in the browser's zone.

import { tag } from "./dom.js";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} value */
export function count(value) {
  return value > 0 && value < 9.95 && !Number.isInteger(value)
    ? value.toFixed(1)
    : whole.format(value);
}

/** @param {number} share From 0 to 1. A little is never shown as nothing. */
export function percent(share) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}

/** @param {number} ms */
export function millis(ms) {
  return ms >= 1000 ? `${(ms / 1000).toFixed(1)}\u00a0s` : `${count(ms)}\u00a0ms`;
}

/** @param {number} seconds */
export function seconds(seconds) {
  return millis(seconds * 1000);
}

/** @param {string | number} time Shown with its date unless that is today. */
export function clock(time) {
  const date = new Date(time);
  const text = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date().toDateString()) return text;
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${text}`;
}

/** The zone of every time on the page, such as "GMT+8". */
export function zone() {
  const parts = new Intl.DateTimeFormat("en-GB", { timeZoneName: "short" }).formatToParts();
  return parts.find(({ type }) => type === "timeZoneName")?.value ?? "";
}

/** @param {number} seconds A length of time, to two units. */
export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  if (hours > 0) return `${hours}\u00a0h ${minutes}\u00a0min`;
  return minutes > 0 ? `${minutes}\u00a0min ${whole % 60}\u00a0s` : `${whole}\u00a0s`;
}

/** A time as the gateway writes it in a sentence. */
const UTC = /(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d)?)(?:Z| UTC)/g;

/** @param {string} text One of the gateway's sentences, which are written for a terminal. */
export function sentence(text) {
  const local = text.replace(UTC, (_, day, time) => clock(`${day}T${time}Z`));
  const capital = local.replace(
    /^[a-z]+(?=[ :]|$)/,
    (word) => word.charAt(0).toUpperCase() + word.slice(1),
  );
  return capital.split(/`([^`]*)`/).map((part, place) => (place % 2 ? tag("code", part) : part));
}

/** @param {import("./types.js").Signature} order */
export function signature({ by, at, reason, until }) {
  return `from ${clock(at)}${until ? ` until ${clock(until)}` : ""}, by ${by}${reason ? `: ${reason}` : ""}`;
}
