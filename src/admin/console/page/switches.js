// Switches and levels. A button only opens the preview in change.js.

import { node, show, tag } from "./dom.js";
import { count, list, signature } from "./format.js";

/** @import { Status, Switch } from "./types.js" */

const MAX_ROWS = 20;

/**
 * @param {Status} status
 * @param {string} filter
 * @param {boolean} readOnly
 */
export function showSwitches({ switches, levels, level }, filter, readOnly) {
  const steps = levels.length > 0 || level ? ["none", ...levels.map(({ name }) => name)] : [];
  const buttons = steps.map((name) => {
    const pressed = String(name === (level?.name ?? "none"));
    const change = { "data-target": "level", "data-name": name };
    return node("button", { ...change, "aria-pressed": pressed, disabled: readOnly }, name);
  });
  show("levels", steps.length > 0 && tag("span.quiet", "Level"), ...buttons);

  const matching = switches.filter(({ name }) => name.toLowerCase().includes(filter));
  const offFirst = matching.toSorted((a, b) => Number(b.off) - Number(a.off));
  const shown = matching.length > MAX_ROWS ? offFirst.slice(0, MAX_ROWS) : matching;
  const more = matching.length - shown.length;
  show(
    "switches",
    ...shown.map((each) => row(each, readOnly)),
    matching.length === 0 && tag("li.quiet", "No switches."),
    more > 0 && tag("li.quiet", `and ${count(more)} more; find them by name`),
  );
}

/**
 * @param {Switch} each
 * @param {boolean} readOnly
 */
function row({ name, routes, off, by_hand, by_level, order }, readOnly) {
  const state = by_hand ? "on" : "off";
  const notes = [
    by_hand && order && signature(order),
    by_level && "held off by the level",
    routes.join() !== name && (list(routes) || "no longer in the policy"),
  ].filter(Boolean);
  const change = { "data-target": "switch", "data-name": name, "data-state": state };
  return node(
    "li",
    { "data-name": name },
    tag(`span.badge.${off ? "warn" : "good"}`, off ? "off" : "on"),
    tag("div", tag("span.name", name), tag("span.quiet", notes.join(" · "))),
    node(
      "button",
      { ...change, "aria-label": `Turn ${state} ${name}`, disabled: readOnly },
      `Turn ${state}`,
    ),
  );
}
