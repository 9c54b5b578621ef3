// Asks the gateway once a second, and says so plainly when it stops answering.

import { Refusal, call, hasToken, setToken, takeTokenFromLink } from "./api.js";
import { listenForChanges } from "./change.js";
import { showChart } from "./chart.js";
import { find, show } from "./dom.js";
import { MAX_EVENTS, showEvents } from "./events.js";
import { clock } from "./format.js";
import { showHealth, showVerdict } from "./health.js";
import { showRoutes } from "./routes.js";
import { showSignals } from "./signals.js";
import { showSwitches } from "./switches.js";

/** @import { GatewayEvent, Second, Status } from "./types.js" */
/** @typedef {[Status, { seconds: Second[] }, { events: GatewayEvent[] }, { read_only: boolean }]} Answers */

const INTERVAL_MS = 1000;
/** The most routes that need no search box. */
const FEW_ROUTES = 15;

const filter = find("filter", HTMLInputElement);
const token = find("token", HTMLInputElement);

/** @type {{ answers: Answers, at: number } | undefined} */
let latest;
/** Only the newest poll counts, and only it asks for the next one. */
let polls = 0;

async function poll() {
  const own = ++polls;
  if (!hasToken()) return setState("signed-out", "Signed out");
  const started = performance.now();
  try {
    /** @type {Answers} */
    const answers = await Promise.all([
      call("status"),
      call("history"),
      call(`events?limit=${MAX_EVENTS}`),
      call("access"),
    ]);
    if (own !== polls) return;
    latest = { answers, at: Date.now() };
    setState("live", answers[3].read_only ? "Live, read-only" : "Live");
    render();
  } catch (error) {
    if (own !== polls) return;
    if (error instanceof Refusal && error.status === 401) return signOut();
    showLost(error);
  }
  // A gateway that is slow to answer, or has thousands of routes, is asked less often.
  const pause = Math.min(Math.max(INTERVAL_MS, 3 * (performance.now() - started)), 3000);
  setTimeout(() => own === polls && poll(), pause);
}

function render() {
  if (!latest) return;
  const [status, { seconds }, { events }, { read_only }] = latest.answers;
  const live = document.body.dataset.state === "live";
  filter.hidden = status.routes.length <= FEW_ROUTES;
  const wanted = filter.hidden ? "" : filter.value.trim().toLowerCase();
  const replicas = status.cluster?.replicas.filter(({ presence }) => presence === "live").length;
  const among = replicas ? `, one of ${replicas} replicas` : "";
  show("replica", `${status.version} on ${status.replica}${among}`);
  if (live) showHealth(status);
  showChart(status, seconds);
  showSignals(status);
  showRoutes(status, wanted);
  showSwitches(status, wanted, read_only || !live);
  showEvents(events);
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

function signOut() {
  setToken(null);
  setState("signed-out", "Signed out");
  show("login-error", "The gateway does not accept that token.");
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
filter.addEventListener("input", render);
// A tab in the background gets few timers, and must not show old figures as live on its return.
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("hashchange", start);
listenForChanges(poll);
start();
