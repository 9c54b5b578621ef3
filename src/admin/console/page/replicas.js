// Whose traffic the page shows: that of all replicas together, or of one.

import { find, node, show } from "./dom.js";
import { zone } from "./format.js";

const ALL = "all";
const choice = find("scope", HTMLSelectElement);

/** @param {() => void} refresh Called when another is chosen. */
export function listenForScope(refresh) {
  choice.addEventListener("change", refresh);
}

/** The API's `replica` parameter. */
export function scope() {
  return choice.value || ALL;
}

/** Goes back to all replicas, and says whether one was chosen. */
export function widenScope() {
  const narrow = scope() !== ALL;
  choice.value = ALL;
  return narrow;
}

/** @param {import("./types.js").Status} status */
export function showReplicas({ version, replica, cluster }) {
  const chosen = scope();
  const running = (cluster?.replicas ?? []).filter(({ presence }) => presence !== "lost");
  const options = running.map(({ name }) =>
    node("option", { "data-name": name, value: name }, name),
  );
  show("scope", node("option", { value: ALL }, `All replicas (${running.length})`), ...options);
  choice.value = running.some(({ name }) => name === chosen) ? chosen : ALL;
  choice.hidden = !cluster;
  show("replica", `${version} on ${replica} · times in ${zone()}`);
}
