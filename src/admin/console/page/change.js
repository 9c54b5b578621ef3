// The dialog that previews a change of a switch or the level, and makes it once it is confirmed.

import { Refusal, call, explain } from "./api.js";
import { find, focus, onPress, show, tag } from "./dom.js";
import { count, percent, sentence } from "./format.js";
import { folded } from "./more.js";

/** @import { Change, Changed } from "./types.js" */

const FIRST_ROUTES = 6;
const NAME_KEY = "corelane-operator";
const TYPING_MS = 250;
const CONFLICT = 409;

const dialog = find("change", HTMLDialogElement);
const order = find("order", HTMLFieldSetElement);
const lasts = find("lasts", HTMLInputElement);
const by = find("by", HTMLInputElement);
const reason = find("reason", HTMLInputElement);
const confirm = find("confirm", HTMLButtonElement);

/** @type {Change | undefined} The change that the dialog is about, or last was. */
let current;
/** @type {Changed | undefined} The preview that is on the screen. */
let shown;
/** Only the newest preview counts. */
let previews = 0;

/** @param {() => void} refresh Called when a change may have been made. */
export function listenForChanges(refresh) {
  onPress("data-target", ({ target, name, state, key }) => {
    if (!isApplying()) open(/** @type {Change} */ ({ target, name, state, key }));
  });
  find("cancel", HTMLButtonElement).addEventListener("click", () => dialog.close());
  lasts.addEventListener("input", () => current && preview(current, TYPING_MS));
  dialog.addEventListener("cancel", (event) => isApplying() && event.preventDefault());
  dialog.addEventListener("close", () => focus(current?.key));
  find("change-form", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    if (current && !confirm.disabled) apply(current).then(refresh);
  });
}

/** The switch or level that was last chosen, which stays in sight. */
export function lastChosen() {
  return current?.name;
}

/** @param {Change} change */
function open(change) {
  [current, shown] = [change, undefined];
  const { target, name, state } = change;
  const action = target === "level" ? `Set the level to ${name}` : `Turn ${state} ${name}`;
  const restores = state === "on" || (target === "level" && name === "none");
  show("change-title", `${action}?`);
  show("preview", tag("p.quiet", "Asking the gateway what would change…"));
  show("cancel", "Cancel");
  [lasts.value, reason.value, by.value] = ["", "", localStorage.getItem(NAME_KEY) ?? ""];
  lasts.closest("label")?.toggleAttribute("hidden", restores);
  [order.hidden, confirm.hidden] = [false, false];
  dialog.showModal();
  preview(change, 0);
}

/**
 * @param {Change} change
 * @param {number} delay In milliseconds.
 */
async function preview(change, delay) {
  const own = ++previews;
  confirm.disabled = true;
  await new Promise((resolve) => setTimeout(resolve, delay));
  if (own !== previews) return;
  try {
    /** @type {Changed} */
    const changed = await call(change.target, { ...body(change), dry_run: true });
    if (own !== previews) return;
    // A later preview, for another duration, must not pass over an order that came meanwhile.
    change.replaces ??= changed.replaces;
    [shown, confirm.disabled] = [changed, false];
    showPreview();
  } catch (error) {
    if (own !== previews) return;
    shown = undefined;
    show("preview", tag("p.bad", ...sentence(`No preview: ${explain(error)}`)));
  }
}

/** @param {Change} change */
async function apply(change) {
  localStorage.setItem(NAME_KEY, by.value.trim());
  const signed = { by: by.value, reason: reason.value, replaces: change.replaces };
  setApplying(true);
  let problems;
  try {
    problems = /** @type {Changed} */ (await call(change.target, { ...body(change), ...signed }))
      .failures;
  } catch (error) {
    if (error instanceof Refusal && error.status === CONFLICT)
      return askAgain(change, error.message);
    const known = error instanceof Refusal && error.status < 500;
    problems = [
      `${known ? "Nothing changed" : "It may or may not have changed"}: ${explain(error)}`,
    ];
  } finally {
    setApplying(false);
  }
  if (problems.length === 0) return dialog.close();
  shown = undefined;
  show("change-title", `The change of ${change.name} needs attention`);
  show("preview", ...problems.map((problem) => tag("p.bad", ...sentence(problem))));
  show("cancel", "Close");
  [order.hidden, confirm.hidden] = [true, true];
  reopen();
}

/**
 * @param {Change} change
 * @param {string} conflict The order that has come since the preview.
 */
async function askAgain(change, conflict) {
  current = { ...change, replaces: undefined, conflict };
  await preview(current, 0);
  reopen();
}

/** A browser closes any dialog at a second Escape, and what went wrong must be seen all the same. */
function reopen() {
  dialog.showModal();
  find("cancel", HTMLButtonElement).focus();
}

function isApplying() {
  return order.disabled;
}

/** @param {boolean} applying */
function setApplying(applying) {
  [order.disabled, confirm.disabled] = [applying, true];
  find("progress", HTMLElement).hidden = !applying;
  find("choices", HTMLElement).hidden = applying;
}

/** @param {Change} change */
function body({ name, state }) {
  return { name, state, for: lasts.value.trim() || null };
}

export function showPreview() {
  if (!shown) return;
  const [first, more] = folded("preview", shown.routes, FIRST_ROUTES);
  const rows = first.map(({ name, off, rate, share, fallbacks }) => {
    const answer = fallbacks.length > 0 ? `its fallback (${fallbacks.join(", ")})` : "503";
    return tag(
      "li",
      tag("strong", name),
      off ? ` goes off, and clients get ${answer}. ` : " comes back on. ",
      tag("span.quiet", `${count(rate)} requests a second, ${percent(share)} of the work.`),
    );
  });
  show(
    "preview",
    current?.conflict && tag("p.bad", ...sentence(`Nothing changed: ${current.conflict}.`)),
    rows.length > 0
      ? tag("ul", ...rows, more && tag("li", more))
      : tag("p", "No route goes off or comes back on."),
    ...shown.notes.map((note) => tag("p.warn", ...sentence(`${note}.`))),
  );
}
