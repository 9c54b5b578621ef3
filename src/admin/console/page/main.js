// Asks the gateway once a second, and says so plainly when it stops answering.

import { Refusal, call, hasToken, query, setToken, takeTokenFromLink } from "./api.js";
import { lastChosen, listenForChanges, showPreview } from "./change.js";
import { listenForSpans, showChart } from "./chart.js";
import { fetchDeferred } from "./detail.js";
import { find, show } from "./dom.js";
import { listenForEventFilter, showEvents, wantedEvents } from "./events.js";
import { clock } from "./format.js";
import { showHealth, showVerdict } from "./health.js";
import { listenForOpening } from "./more.js";
import { listenForScope, scope, showReplicas, widenScope } from "./replicas.js";
import { FEW_ROUTES, matches, showRoutes } from "./routes.js";
import { showSignals } from "./signals.js";
import { showSwitches } from "./switches.js";

/** @import { EventPage, History, Status, View } from "./types.js" */
/** @typedef {[Status, History, EventPage, { read_only: boolean }]} Answers */

const INTERVAL_MS = 1000;

const filter = find("filter", HTMLInputElement);
const token = find("token", HTMLInputElement);

/** @type {{ answers: Answers, at: number } | undefined} */
let latest;
/** @type {View["deferred"]} */
let deferred = new Map();
/** Only the newest poll counts, and only it asks for the next one. */
let polls = 0;

/** @returns {Promise<void>} */
async function poll() {
  const own = ++polls;
  if (!hasToken()) return setState("signed-out", "Signed out");
  const started = performance.now();
  try {
    /** @type {Answers} */
    const answers = await Promise.all([
      call(query("status", { replica: scope() })),
      call(query("history", { replica: scope() })),
      call(wantedEvents()),
      call("access"),
    ]);
    if (own !== polls) return;
    latest = { answers, at: Date.now() };
    setState("live", answers[3].read_only ? "Live, read-only" : "Live");
    render();
    // Apart from the rest, since a store that hangs must not hold the figures up.
    fetchDeferred(answers[0]).then((lists) => {
      deferred = lists;
      if (lists.size > 0) render();
    });
  } catch (error) {
    if (own !== polls) return;
    if (error instanceof Refusal && error.status === 401) {
      return signOut("The gateway does not accept that token.");
    }
    if (error instanceof Refusal && widenScope()) return poll();
    showLost(error);
  }
  // A gateway that is slow to answer, or has thousands of routes, is asked less often.
  const pause = Math.min(Math.max(INTERVAL_MS, 3 * (performance.now() - started)), 3000);
  setTimeout(() => own === polls && poll(), pause);
}

function render() {
  if (!latest) return;
  const [status, history, events, { read_only }] = latest.answers;
  const live = document.body.dataset.state === "live";
  filter.hidden = status.routes.length <= FEW_ROUTES;
  const search = filter.hidden ? "" : filter.value.trim().toLowerCase();
  const view = { status, deferred, search, readOnly: read_only || !live, changed: lastChosen() };
  const found = status.routes.filter((route) => matches(route, search));
  showReplicas(status);
  if (live) showHealth(status);
  showChart(status, history, render);
  showSignals(status);
  showRoutes(view);
  showSwitches(view, new Set(found.map((route) => route.switch)));
  showEvents(events);
  showPreview();
}

/** @param {unknown} error */
function showLost(error) {
  setState("lost", "Not connected");
  const why = error instanceof Refusal ? `Lost the gateway: ${error.message}` : "Lost the gateway";
  show(
    "lost",
    `${why}. Still trying.`,
    latest && ` The figures below are from ${clock(latest.at)}.`,
  );
  showVerdict("quiet", "Core health is unknown");
  render();
}

/** @param {string} why */
function signOut(why) {
  setToken(null);
  latest = undefined;
  show("login-error", why);
  poll();
}

/**
 * @param {"signed-out" | "live" | "lost"} state
 * @param {string} text
 */
function setState(state, text) {
  document.body.dataset.state = state;
  show("link", text);
  if (state !== "lost") show("lost");
  if (state !== "signed-out") return;
  document.title = "corelane";
  token.focus();
}

function start() {
  takeTokenFromLink();
  poll();
}

find("login", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(token.value);
  token.value = "";
  show("login-error");
  poll();
});
find("sign-out", HTMLButtonElement).addEventListener("click", () => signOut(""));
filter.addEventListener("input", render);
// A tab in the background gets few timers, and must not show old figures as live on its return.
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("hashchange", start);
listenForChanges(poll);
listenForEventFilter(poll);
listenForScope(poll);
listenForOpening(render);
listenForSpans(render);
start();
