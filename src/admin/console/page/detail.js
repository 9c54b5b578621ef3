// One route in full: where it goes, what holds it back, and why.

import { call, explain, query } from "./api.js";
import { tag } from "./dom.js";
import { clock, count, millis, percent, seconds, sentence, span } from "./format.js";
import { toneOf } from "./health.js";
import { folded, isOpen } from "./more.js";
import { switchRow } from "./switches.js";

/** @import { Breaker, Deferred, Endpoint, Route, Server, Status, Upstream, View } from "./types.js" */
/** @import { Child } from "./dom.js" */

const FIRST_ITEMS = 5;
const IDLE_RATE = 0.05;
/** The most deferred requests that are listed of those that wait, and of those that are dead. */
const MAX_DEFERRED = 100;

/** @param {string} route */
export function detailKey(route) {
  return `route ${route}`;
}

/**
 * The oldest deferred requests of each route that is open, or why they cannot be listed.
 * @param {Status} status
 * @returns {Promise<View["deferred"]>}
 */
export async function fetchDeferred({ deferred }) {
  const wanted = (deferred?.routes ?? []).filter(
    ({ route, waiting, dead }) => waiting + dead > 0 && isOpen(detailKey(route)),
  );
  const lists = wanted.map(async ({ route }) => {
    /** @type {Promise<{ requests: Deferred[] }>[]} */
    const pages = [false, true].map((dead) =>
      call(query("deferred", { route, dead, limit: MAX_DEFERRED })),
    );
    const found = Promise.all(pages).then(
      (all) => all.flatMap(({ requests }) => requests),
      explain,
    );
    return /** @type {const} */ ([route, await found]);
  });
  return new Map(await Promise.all(lists));
}

/**
 * @param {Route} route
 * @param {View} view
 */
export function detail(route, { status, deferred, readOnly }) {
  const { name, core, traffic, bulkhead } = route;
  const upstream = status.upstreams.find((each) => each.name === route.upstream);
  // Shapes that were guessed from the first requests linger for a while, with no traffic.
  const endpoints = (status.overload.routes[name]?.endpoints ?? []).filter(
    ({ rate, in_flight }, place) => place === 0 || in_flight > 0 || rate >= IDLE_RATE,
  );
  const own = status.switches.find((each) => each.name === route.switch);
  const breakers = [...route.breakers.filter((it) => !it.endpoint), ...route.endpoint_breakers];
  const inFlight = [
    count(traffic.in_flight),
    bulkhead && `bulkhead ${bulkhead.in_flight} of ${bulkhead.max_in_flight}`,
    core?.overdue && `${count(core.overdue)} overdue`,
  ];
  /** @type {[string, Child][]} */
  const parts = [
    ["Verdict", core && verdict(core)],
    ["Upstream", upstream && describeUpstream(upstream, status)],
    ["Servers", upstream && items(`servers ${name}`, avoidedFirst(upstream.servers), server)],
    ["In flight", facts(inFlight)],
    ["Endpoints", items(`endpoints ${name}`, endpoints, endpoint)],
    ["Breakers", items(`breakers ${name}`, breakers, breaker)],
    ["Switch", own && tag("ul.switches", switchRow(own, readOnly, name))],
    ["Deferred", backlog(name, status, deferred.get(name))],
  ];
  return tag(
    "dl",
    ...parts.flatMap(([title, body]) => (body ? [tag("dt", title), tag("dd", body)] : [])),
  );
}

/** @param {NonNullable<Route["core"]>} core */
function verdict({ verdict, why, usual_ms }) {
  const usual = usual_ms === null ? "not yet known" : millis(usual_ms);
  const word = tag(`strong.${toneOf(verdict)}`, verdict.replace("-", " "));
  return tag("div", word, why && `: ${why}`, tag("span.quiet", ` · usual speed ${usual}`));
}

/**
 * @param {Upstream} upstream
 * @param {Status} status
 */
function describeUpstream(upstream, { overload }) {
  const {
    name,
    capacity_per_second: rate,
    capacity_seen: seen,
    core_could_grow: growth,
  } = upstream;
  const limit = overload.upstreams[name]?.limit;
  const figures = facts([
    limit && `limit ${count(Math.round(limit))}`,
    rate !== null && seen
      ? `capacity ${count(rate)} req/s, seen ${clock(seen)}`
      : "capacity not yet seen",
    upstream.capacity_in_use !== null && `${percent(upstream.capacity_in_use)} in use`,
    growth && `core could grow ${growth.toFixed(1)} times`,
  ]);
  return tag("div", tag("span.name", name), figures);
}

/** @param {Server[]} servers */
function avoidedFirst(servers) {
  return servers.toSorted((a, b) => Number(b.ejected) - Number(a.ejected));
}

/** @param {Server} server */
function server({ address, why, warming, state_seconds, in_flight, response_time_seconds: time }) {
  const state = why
    ? tag("span.bad", `${why}; avoided for ${span(state_seconds)}`)
    : facts([warming ? "warming" : "well", `${count(in_flight)} in flight`, time && seconds(time)]);
  return tag("li", tag("span.name", address), state);
}

/** @param {Endpoint} endpoint */
function endpoint({ shape, rate, in_flight, cap, shedding, response_time_seconds: time }) {
  const held = cap === null ? shedding && "being shed" : `capped at ${Math.round(cap)}`;
  const figures = facts([
    `${count(rate)} req/s`,
    `${count(in_flight)} in flight`,
    time && seconds(time),
  ]);
  return tag("li", tag("span.name", shape), figures, held && tag("span.warn", ` · ${held}`));
}

/** @param {Breaker} breaker */
function breaker({ endpoint, state, admitting, opening }) {
  const words =
    state === "closed" && admitting < 1 ? `closed, admits ${percent(admitting)}` : state;
  return tag(
    "li",
    endpoint && tag("span.name", endpoint),
    tag(`span.${state === "closed" ? "" : "bad"}`, words),
    opening && `. Opened at ${clock(opening.at)}: ${opening.why}`,
  );
}

/**
 * @param {string} route
 * @param {Status} status
 * @param {Deferred[] | string | undefined} requests
 */
function backlog(route, { deferred }, requests = []) {
  const found = deferred?.routes.find((each) => each.route === route);
  if (!found) return false;
  const { waiting, dead, oldest_seconds: oldest, held } = found;
  const summary = facts([
    `${count(waiting)} waiting`,
    oldest && `the oldest for ${span(oldest)}`,
    `${count(dead)} dead`,
  ]);
  /** @param {Deferred} each */
  const row = ({ request, accepted, state, note }) => {
    const age = span((Date.now() - Date.parse(accepted)) / 1000);
    return tag("li", tag("span.name", request), facts([state, `${age} old`, note]));
  };
  return tag(
    "div",
    summary,
    held && waiting > 0 && tag("p.warn", ...sentence(`Held because ${held}`)),
    typeof requests === "string"
      ? tag("p.bad", requests)
      : items(`deferred ${route}`, requests, row),
  );
}

/**
 * @template T
 * @param {string} key
 * @param {T[]} all
 * @param {(item: T) => Element} row
 */
function items(key, all, row) {
  const [shown, more] = folded(key, all, FIRST_ITEMS);
  return all.length > 0 && tag("ul", ...shown.map(row), more && tag("li", more));
}

/** @param {unknown[]} parts Those that are there, with dots between them. */
function facts(parts) {
  return parts.filter(Boolean).join(" · ");
}
