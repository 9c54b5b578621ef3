// The event timeline, with its filter and its older pages.

import { query } from "./api.js";
import { find, node, onPress, show, tag } from "./dom.js";
import { clock, count, sentence } from "./format.js";

const PAGE = 50;

const kind = find("event-kind", HTMLSelectElement);
const text = find("event-text", HTMLInputElement);
let pages = 1;

/** @param {() => void} refresh Called when other events are wanted. */
export function listenForEventFilter(refresh) {
  for (const control of [kind, text]) {
    control.addEventListener("input", () => {
      pages = 1;
      refresh();
    });
  }
  onPress("data-older", () => {
    pages *= 2;
    refresh();
  });
}

/** The API's path for the events that are wanted. */
export function wantedEvents() {
  const filter = { kind: kind.value, text: text.value.trim() };
  return query("events", { ...filter, fold: true, limit: pages * PAGE });
}

/** @param {import("./types.js").EventPage} page */
export function showEvents({ events, more, repeats = {} }) {
  const latestFirst = events.toSorted((a, b) => Date.parse(a.time) - Date.parse(b.time)).reverse();
  const rows = latestFirst.map(({ id, time, kind, subject, message }) => {
    const run = repeats[id];
    const rounds = run && `${count(run.failed)} ${run.failed === 1 ? "round" : "rounds"}`;
    return tag(
      "li",
      node("time", { datetime: time }, clock(time)),
      tag(
        "div",
        tag("span.badge.quiet", kind.replaceAll("-", " ")),
        !message.includes(subject) && subject !== kind && tag("span.name", subject),
        ...sentence(message),
        run && tag("span.quiet", ` ${rounds} of probes failed since ${clock(run.since)}.`),
      ),
    );
  });
  const older = node("button.link", { "data-older": true, "data-key": "older" }, "Older events");
  const none = kind.value || text.value ? "No event matches." : "Nothing has happened yet.";
  show("events", ...rows, more && tag("li", older), rows.length === 0 && tag("li.quiet", none));
}
