// The event timeline.

import { node, show, tag } from "./dom.js";
import { clock } from "./format.js";

export const MAX_EVENTS = 50;

/** @param {import("./types.js").GatewayEvent[]} events Oldest first. */
export function showEvents(events) {
  const rows = events
    .toReversed()
    .map(({ time, kind, subject, message }) =>
      tag(
        "li",
        node("time", { datetime: time }, clock(time)),
        tag(
          "div",
          tag("span.badge.quiet", kind.replaceAll("-", " ")),
          !message.includes(subject) && subject !== kind && tag("span.name", subject),
          message,
        ),
      ),
    );
  show("events", ...rows, rows.length === 0 && tag("li.quiet", "Nothing has happened yet."));
}
