// The dialog that previews a change of a switch or the level, and makes it once it is confirmed.

import { Refusal, call } from "./api.js";
import { find, show, tag } from "./dom.js";
import { count, percent } from "./format.js";

/** @import { Change, Changed } from "./types.js" */

const MAX_ROUTES = 12;

const dialog = find("change", HTMLDialogElement);
const form = find("change-form", HTMLFormElement);
const order = find("order", HTMLFieldSetElement);
const confirm = find("confirm", HTMLButtonElement);

/** @type {Change | undefined} The change that the dialog is about. */
let current;

/** @param {() => void} refresh Called when a change may have been made. */
export function listenForChanges(refresh) {
  find("controls", HTMLElement).addEventListener("click", ({ target: button }) => {
    if (!(button instanceof HTMLButtonElement)) return;
    const { target, name, state } = button.dataset;
    preview(/** @type {Change} */ ({ target, name, state }));
  });
  find("cancel", HTMLButtonElement).addEventListener("click", () => dialog.close());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (current && !confirm.disabled) apply(current).then(refresh);
  });
}

/** @param {Change} change */
async function preview(change) {
  current = change;
  const { target, name, state } = change;
  const action = target === "level" ? `Set the level to ${name}` : `Turn ${state} ${name}`;
  const restores = state === "on" || (target === "level" && name === "none");
  show("change-title", `${action}?`);
  show("preview", tag("p.quiet", "Asking the gateway what would change…"));
  show("cancel", "Cancel");
  find("reason", HTMLInputElement).value = "";
  const lasts = find("lasts", HTMLSelectElement);
  lasts.value = "";
  lasts.closest("label")?.toggleAttribute("hidden", restores);
  [order.hidden, confirm.hidden, confirm.disabled] = [false, false, true];
  dialog.showModal();
  try {
    /** @type {Changed} */
    const changed = await call(target, { name, state, dry_run: true });
    if (current !== change) return;
    show("preview", ...describe(changed));
    confirm.disabled = false;
  } catch (error) {
    if (current === change) show("preview", tag("p.bad", `No preview: ${explain(error)}`));
  }
}

/** @param {Change} change */
async function apply(change) {
  const { target, name, state } = change;
  const [by, reason] = ["by", "reason"].map((id) => find(id, HTMLInputElement).value.trim());
  const lasts = find("lasts", HTMLSelectElement).value;
  confirm.disabled = true;
  let problems;
  try {
    const body = { name, state, for: lasts || null, by: by || null, reason: reason || null };
    problems = /** @type {Changed} */ (await call(target, body)).failures;
  } catch (error) {
    const known = error instanceof Refusal && error.status < 500;
    problems = [
      `${known ? "Nothing changed" : "It may or may not have changed"}: ${explain(error)}`,
    ];
  }
  if (problems.length === 0) return current === change ? dialog.close() : undefined;
  // A change that went wrong is shown even if its dialog was closed meanwhile.
  current = undefined;
  show("change-title", `The change of ${name} needs attention`);
  show("preview", ...problems.map((problem) => tag("p.bad", problem)));
  show("cancel", "Close");
  [order.hidden, confirm.hidden] = [true, true];
  dialog.showModal();
  find("cancel", HTMLButtonElement).focus();
}

/** @param {Changed} changed */
function describe({ routes, notes }) {
  const rows = routes.slice(0, MAX_ROUTES).map(({ name, off, rate, share, fallbacks }) => {
    const answer = fallbacks.length > 0 ? `its fallback (${fallbacks.join(", ")})` : "503";
    return tag(
      "li",
      tag("strong", name),
      off ? ` goes off, and clients get ${answer}. ` : " comes back on. ",
      tag("span.quiet", `${count(rate)} requests a second, ${percent(share)} of the load.`),
    );
  });
  const more = routes.length - rows.length;
  return [
    rows.length > 0
      ? tag("ul", ...rows, more > 0 && tag("li.quiet", `and ${count(more)} more routes`))
      : tag("p", "No route goes off or comes back on."),
    ...notes.map((note) => tag("p.warn", note)),
  ];
}

/** @param {unknown} error */
function explain(error) {
  return error instanceof Refusal ? error.message : "the gateway did not answer.";
}
