// The client of the manager's JSON API.

// This file's own address is known to reach the manager, whatever proxies stand in between.
export const MANAGER = new URL("../../", import.meta.url);

// fetch() refuses an address with credentials. The browser has remembered them from the page.
MANAGER.username = MANAGER.password = "";

const PATIENCE = 20000;

export class Problem extends Error {
  /** @param {string} message @param {number} status 0 if there was no answer. @param {string} [field] */
  constructor(message, status, field) {
    super(message);
    this.status = status;
    this.field = field;
    /** Which change of a batch is at fault, from 1. */
    this.change = 0;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

let skew = 0;

/** The server's time in milliseconds, since the browser's clock may be wrong. */
export const now = () => Date.now() + skew;

/** @param {Response} response */
function noteClock(response) {
  const difference = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
  // The header has whole seconds, so following every reading would make ages jitter.
  if (Math.abs(difference - skew) > 1500) skew = difference;
}

/**
 * @param {string} route @param {Record<string, string>} query @param {RequestInit} [options]
 * @returns {Promise<any>}
 */
export async function request(route, query = {}, options = {}) {
  const url = new URL(`api/v1/${route}`, MANAGER);
  url.search = new URLSearchParams(query).toString();
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE) }).catch(() => {
    throw new Problem("The server did not answer.", 0);
  });
  noteClock(response);
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const advice = response.status === 401 ? " It wants a user name and password: reload the page to sign in." : "";
  const fallback = response.ok ? "The answer was not the manager's." : `The server answered ${response.status}.`;
  throw new Problem((body?.detail ?? fallback) + advice, response.status, body?.field);
}

/**
 * Calls a route below the balancer's own.
 * @param {Balancer} balancer @param {string} method @param {string} route @param {object} [body]
 */
export function send({ name, vhost }, method, route, body = {}) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return request(`balancers/${encodeURIComponent(name)}/${route}`, { vhost, reason: "in the dashboard" }, options);
}

/**
 * Applies all of the changes or none.
 * @param {Balancer} balancer @param {Change[]} changes @param {boolean} force @param {string} reason
 */
export async function submit(balancer, changes, force, reason) {
  const body = JSON.stringify(changes.map((change) => ({ balancer: balancer.name, vhost: balancer.vhost, ...change })));
  const query = { reason: reason.trim() || "in the dashboard", force: force ? "1" : "0", members: "none" };
  try {
    await request("batch", query, { method: "POST", headers: { "Content-Type": "application/json" }, body });
  } catch (error) {
    if (error instanceof Problem) {
      error.change = Number(error.message.match(/^Change (\d+): /)?.[1] ?? 0);
      error.message = error.message.replace(/^Change \d+: /, "");
      if (!error.status) error.message += " The change may or may not have been made.";
    }
    throw error;
  }
}
