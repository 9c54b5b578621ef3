// The table of routes. Each opens into its detail.

import { PRIORITIES } from "./chart.js";
import { detail, detailKey } from "./detail.js";
import { node, show, tag } from "./dom.js";
import { count, millis, percent } from "./format.js";
import { toneOf } from "./health.js";
import { folded, isOpen, opener } from "./more.js";

/** @import { Backlog, Route, Status, View } from "./types.js" */

/** The most routes that need neither a search box nor groups. */
export const FEW_ROUTES = 15;
const GROUP_ROWS = 10;
const COLUMNS = "10";

/**
 * Whether a search finds the route: by its name, its switch or its upstream.
 * @param {Route} route
 * @param {string} search
 */
export function matches(route, search) {
  return [route.name, route.switch, route.upstream].some((it) =>
    it?.toLowerCase().includes(search),
  );
}

/** @param {View} view */
export function showRoutes(view) {
  const { routes } = view.status;
  /** @param {Route} route */
  const rank = (route) => PRIORITIES.indexOf(route.priority ?? "core");
  // Within a group the order is fixed, so that rows do not jump about.
  const found = routes
    .filter((route) => matches(route, view.search))
    .sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, "en", { numeric: true }));
  if (found.length === 0) return show("routes", wide("none", "quiet", "No route matches."));
  if (routes.length <= FEW_ROUTES) return show("routes", ...found.flatMap((it) => rows(it, view)));

  const groups = Object.groupBy(found, (route) => {
    if (isTroubled(route)) return "In trouble";
    if (route.switched_off) return "Switched off";
    return route.core ? "Core" : route.traffic.rate > 0 ? "Auxiliary" : "Idle";
  });
  const titles = /** @type {const} */ (["In trouble", "Core", "Switched off", "Auxiliary", "Idle"]);
  const shown = titles.flatMap((title) => {
    const all = groups[title] ?? [];
    const [first, more] = folded(title, all, GROUP_ROWS, ({ name }) => isOpen(detailKey(name)));
    return [
      all.length > 0 && wide(title, "group", `${title} (${count(all.length)})`),
      ...first.flatMap((route) => rows(route, view)),
      more && wide(`more ${title}`, "more", more),
    ];
  });
  show("routes", ...shown);
}

/** @param {Route} route */
function isTroubled({ core, traffic: { recent }, switched_off, breakers }) {
  if (core) return toneOf(core.verdict) === "bad";
  const refusing = breakers.some(({ admitting }) => admitting < 1);
  return !switched_off && (refusing || recent.failed + recent.shed > 0);
}

/**
 * @param {Route} route
 * @param {View} view
 */
function rows(route, view) {
  const open = isOpen(detailKey(route.name));
  return [row(route, view.status), open && wide(route.name, "detail", detail(route, view))];
}

/**
 * @param {Route} route
 * @param {Status} status
 */
function row(route, { overload, deferred }) {
  const { name, core, traffic } = route;
  const key = detailKey(name);
  const isBad = core && toneOf(core.verdict) === "bad";
  /** @param {number | null} ms */
  const latency = (ms) => (ms === null ? "–" : millis(ms));
  const would = share(route, "would_refuse");
  return node(
    "tr",
    { "data-name": name },
    node(
      "th",
      { scope: "row" },
      opener(key, !isOpen(key), name, "name"),
      tag(
        `span.badge.${route.priority ? "quiet" : isBad ? "bad" : "good"}`,
        route.priority ?? "core",
      ),
      isBad && tag("span.badge.bad", core.verdict.replace("-", " ")),
      route.switched_off && tag("span.badge.warn", "off"),
      route.priority && route.mode === "shadow" && tag("span.badge.quiet", "shadow"),
      overload.routes[name]?.contained && tag("span.badge.warn", "contained"),
    ),
    // Calls that hang have arrived, though they have not ended.
    cell("Req/s", "", count(isBad ? core.arriving : traffic.rate)),
    cell("In flight", core?.overdue ? "bad" : "", count(traffic.in_flight)),
    part("Shed", "warn", share(route, "shed"), would > 0 ? `would ${percent(would)}` : "–"),
    part("Failed", "bad", share(route, "failed")),
    part("Left", core ? "bad" : "warn", share(route, "abandoned")),
    cell("p50", core?.verdict === "slow" ? "bad" : "", latency(traffic.p50_ms)),
    cell("p99", "", latency(traffic.p99_ms)),
    breaker(route),
    fallback(
      route,
      deferred?.routes.find((backlog) => backlog.route === name),
    ),
  );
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
 * @param {Route} route
 * @param {keyof Route["traffic"]["recent"]} part
 */
function share({ traffic }, part) {
  return traffic.rate > 0 ? traffic.recent[part] / traffic.rate : 0;
}

/**
 * @param {string} label
 * @param {string} tone
 * @param {number} share
 */
function part(label, tone, share, otherwise = "–") {
  return share > 0 ? cell(label, tone, percent(share)) : cell(label, "quiet", otherwise);
}

/**
 * @param {string} label Shown on a phone, where the table has no head.
 * @param {string} tone
 * @param {...import("./dom.js").Child} content
 */
function cell(label, tone, ...content) {
  return node(`td.${tone}`, { "data-label": label }, ...content);
}

/**
 * A row with one cell.
 * @param {string} name
 * @param {string} kind
 * @param {import("./dom.js").Child} content
 */
function wide(name, kind, content) {
  const only = node("td", { colspan: COLUMNS }, content);
  return node(`tr.wide.${kind}`, { "data-name": `${kind} ${name}` }, only);
}
