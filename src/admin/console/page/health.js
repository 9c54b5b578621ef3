// The first thing to read: whether core is healthy, and what else needs attention.

import { find, show, tag } from "./dom.js";
import { CAPS, cause, count, holding, list, millis, percent, signature } from "./format.js";

/** @import { Route, Status, Tone, Upstream } from "./types.js" */
/** @typedef {[Tone, string]} Notice */

/** The share of core requests that must fail for it to be called failing, as in the alert. */
const FAILING = 0.01;
/** The share of core clients that may leave before their answer without that being news. */
const LEAVING = 0.05;
const MAX_NOTICES = 6;

/** @param {Status} status */
export function showHealth(status) {
  const core = status.routes.filter((route) => route.priority === null);
  const [tone, verdict, culprits] = judge(status, core);
  showVerdict(tone, verdict);
  const rate = sum(core, (route) => route.traffic.rate);
  const slowest = Math.max(0, ...core.map((route) => route.traffic.p99_ms ?? 0));
  const failed = sum(core, (route) => route.traffic.recent.failed);
  const figures = [
    `${count(rate)} requests a second`,
    failed > 0 ? `${percent(failed / rate)} failed` : "none failed",
    `p99\u00a0${millis(slowest)}`,
  ];
  show("core", (rate > 0 ? [list(culprits), ...figures] : culprits).filter(Boolean).join(" · "));

  const notices = [...faults(status), ...shedding(status), ...degraded(status)];
  const shown = notices.slice(0, MAX_NOTICES).map(([tone, text]) => tag(`li.${tone}`, text));
  const more = notices.length - shown.length;
  show(
    "notices",
    ...shown,
    more > 0 && tag("li.quiet", `and ${more} more`),
    notices.length === 0 && tag("li.quiet", "Nothing is being shed just now."),
  );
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

/**
 * Each core route is judged alone, so that a busy one cannot hide a quiet one's outage.
 * @param {Status} status
 * @param {Route[]} core
 * @returns {[Tone, string, string[]]} With the routes or upstreams that are to blame.
 */
function judge({ overload }, core) {
  /** @param {Route} route */
  const isSlow = ({ name, traffic }) => {
    const usual = overload.routes[name]?.baseline_seconds ?? Infinity;
    return (traffic.p50_ms ?? 0) / 1000 > 3 * usual + 0.05;
  };
  const upstreams = Object.entries(overload.upstreams);
  /** @type {[Tone, string, string[]][]} */
  const troubles = [
    ["bad", "Core is failing", names(core, (r) => share(r, "failed") > FAILING)],
    [
      "bad",
      "Core is over capacity",
      upstreams.filter(([, upstream]) => upstream.core_over_capacity).map(([name]) => name),
    ],
    ["warn", "Core clients are giving up", names(core, (r) => share(r, "abandoned") > LEAVING)],
    ["warn", "Core is slow", names(core, isSlow)],
  ];
  const trouble = troubles.find(([, , culprits]) => culprits.length > 0);
  if (trouble) return trouble;
  if (core.length === 0) return ["quiet", "No core routes", []];
  if (core.some((route) => route.traffic.rate > 0)) return ["good", "Core is healthy", []];
  const waiting = names(core, (route) => (overload.routes[route.name]?.in_flight ?? 0) > 0);
  if (waiting.length > 0) return ["warn", "Core is waiting for answers", waiting];
  return ["quiet", "No core traffic", []];
}

/**
 * @param {Status} status
 * @returns {Generator<Notice>}
 */
function* faults({ ready, policy, cluster, deferred, storage_error }) {
  if (!ready) yield ["warn", "The gateway is shutting down."];
  if (policy.error) yield ["bad", `The policy file is not in force: ${policy.error}`];
  if (cluster?.connected === false) yield ["bad", "Redis does not answer."];
  if (storage_error) yield ["bad", `The state folder cannot be written: ${storage_error}`];
  if (deferred?.error) yield ["bad", `Requests cannot be deferred: ${deferred.error}`];
}

/**
 * @param {Status} status
 * @returns {Generator<Notice>}
 */
function* shedding({ overload, routes }) {
  const failing = routes.filter((route) => route.priority && share(route, "failed") > 0.1);
  const open = routes.flatMap(openBreakers);
  const masked = names(failing, (route) => route.traffic.recent.fallback > 0);
  const bare = names(failing, (route) => route.traffic.recent.fallback === 0);
  if (bare.length > 0) yield ["bad", `Failing: ${list(bare)}`];
  if (masked.length > 0) yield ["bad", `Failing behind a fallback: ${list(masked)}`];
  if (open.length > 0) yield ["bad", `Breaker open: ${list(open)}`];
  const { swamped } = overload.signals;
  if (swamped) yield ["warn", `The gateway itself is behind: ${cause(swamped)}`];
  for (const [name, upstream] of Object.entries(overload.upstreams)) {
    if (upstream.shedding) yield ["warn", whyShedding(name, upstream)];
  }
}

/**
 * The route if one of its own breakers is not closed, or else its endpoints whose breakers are not.
 * @param {Route} route
 */
function openBreakers({ name, breakers, endpoint_breakers }) {
  if (breakers.some(({ state, endpoint }) => state !== "closed" && !endpoint)) return [name];
  const open = endpoint_breakers.filter(({ state }) => state !== "closed");
  return open.map(({ endpoint }) => `${endpoint} of ${name}`);
}

/**
 * @param {string} name
 * @param {Upstream} upstream
 */
function whyShedding(name, { cause: started, holding: held, at_fault, shed_priorities }) {
  const fault = at_fault && `${at_fault.endpoint} of ${at_fault.route}`;
  const why = started ? `: ${cause(started)}.` : ".";
  if (fault && CAPS.includes(started?.signal ?? "")) return `Shedding ${fault} on ${name}${why}`;
  const sentences = [
    `Shedding ${list(shed_priorities)} priority on ${name}${why}`,
    held && `The limit now holds ${holding(held)}.`,
    fault && `${fault} asks for the most.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/**
 * @param {Status} status
 * @returns {Generator<Notice>}
 */
function* degraded({ level, switches, routes, upstreams, overload, deferred, policy }) {
  if (level) yield ["warn", `Level ${level.name}, set by ${signature(level.order)}`];
  /** @type {[string, string[]][]} */
  const lists = [
    ["Switched off", names(switches, (each) => each.off)],
    ["Bulkhead full", refusedAs(routes, "bulkhead-full")],
    ["Rate-limited", refusedAs(routes, "rate-limited")],
    ["Servers ejected", names(upstreams, (u) => u.servers.some((server) => server.ejected))],
    ["Dead deferred requests", (deferred?.routes ?? []).filter((b) => b.dead).map((b) => b.route)],
    ["Needs a restart", policy.needs_restart],
  ];
  for (const [what, which] of lists) {
    if (which.length > 0) yield ["warn", `${what}: ${list(which)}`];
  }
  for (const [name, { signal_problem }] of Object.entries(overload.upstreams)) {
    if (signal_problem) yield ["warn", `Load reports of ${name} are ignored: ${signal_problem}`];
  }
}

/**
 * @param {Route[]} routes
 * @param {string} reason
 */
function refusedAs(routes, reason) {
  return names(routes, ({ traffic }) => traffic.recent.shed > 0 && traffic.last_refusal === reason);
}

/**
 * @param {Route} route
 * @param {keyof Route["traffic"]["recent"]} part
 */
export function share({ traffic }, part) {
  return traffic.rate > 0 ? traffic.recent[part] / traffic.rate : 0;
}

/**
 * @template {{ name: string }} T
 * @param {T[]} items
 * @param {(item: T) => boolean} test
 */
function names(items, test) {
  return items.filter(test).map((item) => item.name);
}

/**
 * @param {Route[]} routes
 * @param {(route: Route) => number} value
 */
function sum(routes, value) {
  return routes.reduce((total, route) => total + value(route), 0);
}
