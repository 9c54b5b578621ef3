// Each route with its latency, breaker and fallback.

import { PRIORITIES } from "./chart.js";
import { node, show, tag } from "./dom.js";
import { count, millis, percent } from "./format.js";
import { share } from "./health.js";

/** @import { Backlog, Route, Status } from "./types.js" */

const MAX_ROWS = 50;
const MAX_ENDPOINTS = 3;

/**
 * @param {Status} status
 * @param {string} filter
 */
export function showRoutes(status, filter) {
  const matching = status.routes.filter((route) => route.name.toLowerCase().includes(filter));
  /** @param {Route} route */
  const rank = (route) => PRIORITIES.indexOf(route.priority ?? "core");
  // Urgency only chooses the rows. Their order is fixed, so that they do not jump about.
  const shown = matching
    .toSorted((a, b) => urgency(b) - urgency(a))
    .slice(0, MAX_ROWS)
    .sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
  show("routes", ...shown.flatMap((route) => [row(route, status), troubles(route, status)]));
  show(
    "more-routes",
    matching.length === 0 && "No route matches.",
    matching.length > shown.length &&
      `${MAX_ROWS} of ${count(matching.length)} routes: those in trouble, then core, then the busiest.`,
  );
}

/** @param {Route} route */
function urgency({ traffic, priority, switched_off }) {
  const troubled = switched_off || traffic.recent.failed + traffic.recent.shed > 0;
  const busy = traffic.rate / (traffic.rate + 1);
  return 4 * Number(troubled) + 2 * Number(priority === null && busy > 0) + busy;
}

/**
 * @param {Route} route
 * @param {Status} status
 */
function row(route, { overload, deferred }) {
  const { name, traffic } = route;
  /** @param {number | null} ms */
  const latency = (ms) => (ms === null ? "–" : millis(ms));
  const [shed, failed] = [share(route, "shed"), share(route, "failed")];
  const would = share(route, "would_refuse");
  return node(
    "tr",
    { "data-name": name },
    node(
      "th",
      { scope: "row" },
      tag("span.name", name),
      tag(`span.badge.${route.priority ? "quiet" : "good"}`, route.priority ?? "core"),
      route.switched_off && tag("span.badge.warn", "off"),
      route.priority && route.mode === "shadow" && tag("span.badge.quiet", "shadow"),
      overload.routes[name]?.contained && tag("span.badge.warn", "contained"),
    ),
    cell("Req/s", "", count(traffic.rate)),
    shed > 0
      ? cell("Shed", "warn", percent(shed))
      : cell("Shed", "quiet", would > 0 ? `would ${percent(would)}` : "–"),
    failed > 0 ? cell("Failed", "bad", percent(failed)) : cell("Failed", "quiet", "–"),
    cell("p50", "", latency(traffic.p50_ms)),
    cell("p99", "", latency(traffic.p99_ms)),
    breaker(route),
    fallback(
      route,
      deferred?.routes.find((backlog) => backlog.route === name),
    ),
  );
}

/**
 * A row for the route's endpoints that have a cap, or a breaker that refuses calls.
 * @param {Route} route
 * @param {Status} status
 */
function troubles({ name, endpoint_breakers }, { overload }) {
  const capped = (overload.routes[name]?.endpoints ?? []).flatMap(({ shape, cap, in_flight }) =>
    cap === null ? [] : `${shape}: ${count(in_flight)} in flight, capped at ${Math.round(cap)}`,
  );
  const broken = endpoint_breakers.map(
    ({ endpoint, state, admitting }) =>
      `${endpoint}: breaker ${state === "closed" ? `admits ${percent(admitting)}` : state}`,
  );
  const all = [...capped, ...broken];
  const lines = all.slice(0, MAX_ENDPOINTS);
  if (all.length > lines.length) lines.push(`and ${all.length - lines.length} more`);
  const text = node("td", { colspan: "8" }, ...lines.map((line) => tag("div", line)));
  return lines.length > 0 && tag("tr.endpoints", text);
}

/** @param {Route} route */
function breaker({ breakers }) {
  const states = breakers.map(({ state }) => state);
  const admitting = Math.min(...breakers.map((each) => each.admitting));
  if (states.includes("open")) return cell("Breaker", "bad", "open");
  if (states.includes("half-open")) return cell("Breaker", "warn", "half-open");
  if (admitting < 1) return cell("Breaker", "warn", `ramp ${percent(admitting)}`);
  return cell("Breaker", "quiet", states.length > 0 ? "closed" : "–");
}

/**
 * @param {Route} route
 * @param {Backlog | undefined} backlog
 */
function fallback(route, backlog) {
  const used = share(route, "fallback");
  const { waiting = 0, dead = 0 } = backlog ?? {};
  return cell(
    "Fallback",
    "quiet",
    used > 0 && tag("strong.warn", `${percent(used)} `),
    route.fallbacks.join(", ") || "–",
    waiting > 0 && tag("span.warn", ` ${count(waiting)}\u00a0waiting`),
    dead > 0 && tag("span.bad", ` ${count(dead)}\u00a0dead`),
  );
}

/**
 * @param {string} label Shown on a phone, where the table has no head.
 * @param {string} tone
 * @param {...import("./dom.js").Child} content
 */
function cell(label, tone, ...content) {
  return node(`td.${tone}`, { "data-label": label }, ...content);
}
