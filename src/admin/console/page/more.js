// Whatever is folded away can be opened, and stays open while the page updates.

import { node, onPress } from "./dom.js";
import { count } from "./format.js";

/** A list opens by this many items at a time, so that thousands do not stall the page. */
const STEP = 300;

/** @type {Map<string, number>} How many steps each thing is open. */
const opened = new Map();

/** @param {() => void} refresh Called when something has been opened or closed. */
export function listenForOpening(refresh) {
  onPress("data-opens", ({ key = "", opens }) => {
    if (opens === "true") opened.set(key, (opened.get(key) ?? 0) + 1);
    else opened.delete(key);
    refresh();
  });
  // The notices open over other panels.
  addEventListener(
    "keydown",
    ({ key }) => key === "Escape" && opened.delete("notices") && refresh(),
  );
}

/** @param {string} key */
export function isOpen(key) {
  return opened.has(key);
}

/**
 * A button that opens `key` further, or else closes it.
 * @param {string} key
 * @param {boolean} opens
 * @param {string} text
 * @param {string} [classes]
 */
export function opener(key, opens, text, classes = "link") {
  const state = { "data-key": key, "data-opens": `${opens}`, "aria-expanded": `${isOpen(key)}` };
  return node(`button.${classes}`, { type: "button", ...state }, text);
}

/**
 * The first `most` of `items`, and the button for the rest if there is any.
 * @template T
 * @param {string} key
 * @param {T[]} items
 * @param {number} most
 * @param {(item: T) => boolean} [stays] Whether one is shown wherever it is in the list.
 * @returns {[T[], Element | false]}
 */
export function folded(key, items, most, stays = () => false) {
  const room = most + STEP * (opened.get(key) ?? 0);
  const shown = items.filter((item, place) => place < room || stays(item));
  const more = items.length - shown.length;
  if (more > 0) return [shown, opener(key, true, `and ${count(more)} more`)];
  return [shown, isOpen(key) && opener(key, false, "show fewer")];
}

/**
 * Names with commas between them, of which a long list shows the first few.
 * @param {string} key
 * @param {string[]} all
 */
export function names(key, all) {
  const [shown, more] = folded(key, all, all.length > 4 ? 3 : 4);
  return [shown.join(", "), more && " ", more];
}
