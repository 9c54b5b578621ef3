// Served against shed over time: one lane for each priority, each to its own scale.

import { node, show, tag } from "./dom.js";
import { clock, count } from "./format.js";

/** @import { Second, Status } from "./types.js" */

/** In the order of the history's lists. */
export const PRIORITIES = ["core", "high", "normal", "low"];
/** From the bottom of a lane to its top. */
const LAYERS = /** @type {const} */ (["served", "failed", "shed"]);
const LEAST_SECONDS = 30;

/**
 * @param {Status} status
 * @param {Second[]} seconds
 */
export function showChart(status, seconds) {
  /** @type {Set<string>} */
  const used = new Set(status.routes.map((route) => route.priority ?? "core"));
  const width = Math.max(seconds.length, LEAST_SECONDS);
  const lanes = PRIORITIES.map(
    (name, index) => used.has(name) && lane(name, index, seconds, width),
  );
  const end = Date.parse(seconds.at(-1)?.at ?? "") || Date.now();
  const ticks = [width, width / 2, 0].map((ago) => tag("span", clock(end - ago * 1000)));
  show("chart", ...lanes, tag("div.axis", ...ticks));
}

/**
 * @param {string} name
 * @param {number} index
 * @param {Second[]} seconds
 * @param {number} width
 */
function lane(name, index, seconds, width) {
  let tops = seconds.map(() => 0);
  const stack = LAYERS.map((layer) => {
    tops = seconds.map((second, at) => (tops[at] ?? 0) + (second[layer][index] ?? 0));
    return { layer, tops };
  });
  const peak = Math.max(1, ...tops);
  // Each layer is drawn from the floor, and the lower ones are drawn over it.
  const areas = stack.toReversed().map(({ layer, tops }) => {
    const steps = tops.map((top) => `V${peak - top}h1`).join("");
    return node(`path.${layer}`, { d: `M${width - tops.length} ${peak}${steps}V${peak}z` });
  });
  const now = LAYERS.map((layer) => {
    const value = seconds.at(-1)?.[layer][index] ?? 0;
    return (value > 0 || layer === "served") && tag(`span.${layer}`, `${count(value)} ${layer}`);
  });
  const plot = {
    viewBox: `0 0 ${width} ${peak}`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  };
  return tag(
    "div.lane",
    tag("div.now", tag("strong", name), ...now),
    node("svg", plot, ...areas),
    tag("span.peak", count(peak)),
  );
}
