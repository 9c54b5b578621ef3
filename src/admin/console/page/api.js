// The admin API, and the token, which is kept only for as long as the tab is open.

const KEY = "corelane-token";
const TIMEOUT_MS = 5000;
/** A change waits for every replica, and a long span of history for the disk. */
export const PATIENT_MS = 20000;

/** The gateway answered, with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function hasToken() {
  return sessionStorage.getItem(KEY) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  // Anything but printable ASCII cannot be sent in a header.
  if (token) sessionStorage.setItem(KEY, token.trim().replace(/[^ -~]/g, "?"));
  else sessionStorage.removeItem(KEY);
}

/** Takes the token from a link that ends in `#token=...`, and out of the address bar. */
export function takeTokenFromLink() {
  // In a token, a plus sign is not a space.
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token === null) return;
  setToken(token);
  history.replaceState(null, "", location.pathname);
}

/**
 * Gets `path`, or posts `body` to it. The address is relative, for proxies that add a prefix.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @param {number} [timeout] In milliseconds.
 * @returns {Promise<T>}
 */
export async function call(path, body, timeout = body ? PATIENT_MS : TIMEOUT_MS) {
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: {
      Authorization: `Bearer ${sessionStorage.getItem(KEY)}`,
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(timeout),
  });
  if (response.ok) return response.json();
  const failure = await response.json().catch(() => ({}));
  throw new Refusal(response.status, failure.error ?? `it answered ${response.status}`);
}

/**
 * `path` with those of the `parameters` that have a value.
 * @param {string} path
 * @param {Record<string, string | number | boolean>} parameters
 */
export function query(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== "");
  return `${path}?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}`;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "the gateway did not answer";
}
