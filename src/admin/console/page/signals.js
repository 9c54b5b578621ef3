// The four signals that the controller watches.

import { show, tag } from "./dom.js";
import { count, percent, seconds } from "./format.js";
import { TILES } from "./tiles.js";

/** @param {import("./types.js").Status} status */
export function showSignals({ overload }) {
  const { signals, ceilings } = overload;
  const upstreams = Object.values(overload.upstreams);
  const causes = upstreams.map((upstream) => (upstream.shedding && upstream.cause?.signal) || "");

  /**
   * @param {string} title
   * @param {string} key Its `system` ceiling.
   * @param {number | null} value
   * @param {(value: number) => string} unit
   * @param {string} note What to say if it has no ceiling.
   */
  function tile(title, key, value, unit, note) {
    const ceiling = ceilings.find(({ name }) => name === key);
    const shedding = ceiling?.shedding || causes.some((signal) => TILES[signal] === key);
    return tag(
      `div.card.signal.${shedding ? "warn" : ""}`,
      tag("h2", title),
      tag("strong", value === null ? "–" : unit(value)),
      tag("span", shedding ? "shedding" : ceiling ? `ceiling ${unit(ceiling.ceiling)}` : note),
    );
  }

  const limits = upstreams.flatMap((upstream) => upstream.limit ?? []);
  const limit =
    limits.length === 1
      ? `limit ${count(Math.round(limits[0] ?? 0))}`
      : `${limits.length || "no"} limits`;
  show(
    "signals",
    tile("Response time", "rt", signals.response_time_seconds, seconds, "mean"),
    tile("In flight", "in_flight", signals.in_flight, count, limit),
    tile("CPU", "cpu", signals.cpu, percent, "in use"),
    tile("Load", "load", signals.load, (load) => load.toFixed(2), "per core"),
  );
}
