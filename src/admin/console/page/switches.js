// Switches and levels. A button only opens the preview in change.js.

import { node, show, tag } from "./dom.js";
import { signature } from "./format.js";
import { folded, names } from "./more.js";

/** @import { Switch, View } from "./types.js" */

const FIRST_ROWS = 20;

/**
 * @param {View} view
 * @param {Set<string | null>} found The switches of the routes that the search finds.
 */
export function showSwitches({ status, search, readOnly, changed }, found) {
  const { switches, levels, level, scheduled } = status;
  const steps = levels.length > 0 || level ? ["none", ...levels.map(({ name }) => name)] : [];
  const buttons = steps.map((name) => {
    const pressed = String(name === (level?.name ?? "none"));
    const change = { "data-target": "level", "data-name": name, "data-key": `level ${name}` };
    return node("button", { ...change, "aria-pressed": pressed, disabled: readOnly }, name);
  });
  show("levels", steps.length > 0 && tag("span.quiet", "Level"), ...buttons);
  const later = scheduled.map(({ name, order }) =>
    tag("li.quiet", "Scheduled: ", tag("span.name", name), signature(order)),
  );
  show("scheduled", ...later);

  const matching = switches.filter(
    ({ name }) => found.has(name) || name.toLowerCase().includes(search),
  );
  if (matching.length > FIRST_ROWS) matching.sort((a, b) => Number(b.off) - Number(a.off));
  const [shown, more] = folded("switches", matching, FIRST_ROWS, ({ name }) => name === changed);
  show(
    "switches",
    ...shown.map((each) => switchRow(each, readOnly, "")),
    matching.length === 0 && tag("li.quiet", "No switches."),
    more && tag("li", more),
  );
}

/**
 * @param {Switch} each
 * @param {boolean} readOnly
 * @param {string} place The route in whose detail it is, if any.
 */
export function switchRow({ name, routes, off, by_hand, by_level, order }, readOnly, place) {
  const [state, key] = [by_hand ? "on" : "off", `switch ${name} ${place}`];
  const notes = [
    by_hand && order && [signature(order)],
    by_level && ["held off by the level"],
    routes.length === 0
      ? ["no longer in the policy"]
      : routes.join() !== name && names(`routes of ${key}`, routes),
  ].filter((note) => Array.isArray(note));
  const change = {
    "data-target": "switch",
    "data-name": name,
    "data-state": state,
    "data-key": key,
  };
  return node(
    "li",
    { "data-name": name },
    tag(`span.badge.${off ? "warn" : "good"}`, off ? "off" : "on"),
    tag(
      "div",
      tag("span.name", name),
      tag("span.quiet", ...notes.flatMap((it) => [" · ", ...it]).slice(1)),
    ),
    node(
      "button",
      { ...change, "aria-label": `Turn ${state} ${name}`, disabled: readOnly },
      `Turn ${state}`,
    ),
  );
}
