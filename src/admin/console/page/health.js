// The first thing to read: the gateway's verdict on core, and its notices.

import { find, show, tag } from "./dom.js";
import { count, millis, percent, sentence } from "./format.js";
import { folded, isOpen, names } from "./more.js";

/** @import { Notice, Route, Status, Tone, Verdict } from "./types.js" */

/** The notices that fit in the banner, whose height never changes. */
const FITTING = 2;

/** @param {Verdict} verdict */
export function toneOf(verdict) {
  return verdict === "idle" ? "quiet" : verdict === "healthy" ? "good" : "bad";
}

/** @param {Status} status */
export function showHealth({ core, routes, notices }) {
  showVerdict(toneOf(core.verdict), core.headline);
  const blamed = routes.filter(({ name }) => core.routes.includes(name));
  if (blamed.length > 0) show("core", ...names("culprits", core.routes), " · ", trouble(blamed));
  else show("core", figures(routes.filter((route) => route.core)));

  const [shown, more] = folded("notices", notices, FITTING);
  find("notices", HTMLElement).classList.toggle("open", isOpen("notices"));
  const calm = notices.length === 0 && tag("li.quiet", "Nothing is being shed just now.");
  show("notices", tag("ul", ...shown.map(notice), calm), more);
}

/**
 * @param {Tone} tone
 * @param {string} verdict
 */
export function showVerdict(tone, verdict) {
  find("health", HTMLElement).dataset.tone = tone;
  show("verdict", verdict);
  document.title = `${verdict} · corelane`;
}

/** @param {Route[]} routes The core routes that the verdict is about. */
function trouble(routes) {
  const arriving = sum(routes, ({ core }) => core?.arriving ?? 0);
  const waiting = sum(routes, ({ core }) => core?.waiting ?? 0);
  return `${count(arriving)} requests a second${waiting > 0 ? ` · ${count(waiting)} waiting` : ""}`;
}

/** @param {Route[]} routes The core routes, when none is in trouble. */
function figures(routes) {
  const rate = sum(routes, ({ traffic }) => traffic.rate);
  const failed = sum(routes, ({ traffic }) => traffic.recent.failed);
  const slowest = routes.reduce((most, { traffic }) => Math.max(most, traffic.p99_ms ?? 0), 0);
  if (rate === 0) return "";
  const failures = failed > 0 ? `${percent(failed / rate)} failed` : "none failed";
  return `${count(rate)} requests a second · ${failures} · p99\u00a0${millis(slowest)}`;
}

/** @param {Notice} notice */
function notice({ tone, text, names: all }) {
  const listed = all.length > 0 ? [": ", ...names(`notice ${text}`, all)] : [];
  return tag(`li.${tone === "planned" ? "warn" : tone}`, ...sentence(text), ...listed);
}

/**
 * @param {Route[]} routes
 * @param {(route: Route) => number} value
 */
function sum(routes, value) {
  return routes.reduce((total, route) => total + value(route), 0);
}
