// What the dashboard knows, and the polling that keeps it current.
import { messageOf, now, request } from "./api.js";
import { HISTORY_SECONDS, keyOf, measure } from "./measure.js";

const EVERY = 1000;
const EVERY_WHILE_HIDDEN = 5000;
const OVERDUE = 4000;
const FIELDS_EVERY = 10000;
const EVENTS_KEPT = 512;

export const store = {
  /** Replaced only when its content changes. @type {Fields} */
  fields: { balancer: [], member: [], lbmethods: [], hcmethods: [], readonly: true },
  /** @type {Map<string, Balancer>} */
  balancers: new Map(),
  /** Oldest first. @type {BalancerEvent[]} */
  events: [],
  /** The server's time at the last good answer; 0 before the first. */
  updated: 0,
  /** Why the figures are stale; empty while they are live. */
  stale: "",
};

/** @type {Set<() => void>} */
const listeners = new Set();
let timer = 0;
let started = 0;
let applied = 0;
let fieldsRead = -Infinity;
let historyRead = -Infinity;

/** Returns the function that ends the subscription. @param {() => void} listener */
export function subscribe(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

function notify() {
  for (const listener of listeners) listener();
}

/** @param {string} why */
function markStale(why) {
  store.stale = why;
  // The server may come back as another process, with other settings and an empty history.
  fieldsRead = historyRead = -Infinity;
  notify();
}

/** Asks for the last known event again: if that has gone, the server has restarted and counts anew. */
async function readEvents() {
  const known = store.events;
  const last = known.at(-1);
  /** @type {{events: BalancerEvent[]}} */
  const { events } = await request("events", { after: String(last ? last.id - 1 : 0) });
  if (!last) return events;
  if (events[0]?.id !== last.id || events[0].when !== last.when) return (await request("events")).events;
  return [...known, ...events.slice(1)].slice(-EVENTS_KEPT);
}

/** @param {number} turn */
async function poll(turn) {
  const time = Date.now();
  const seconds = Math.min(HISTORY_SECONDS, Math.ceil(Math.abs(time - historyRead) / 1000) + 3);
  const [list, events, fields] = await Promise.all([
    request("balancers", { watch: String(seconds) }),
    readEvents(),
    Math.abs(time - fieldsRead) > FIELDS_EVERY ? request("fields") : null,
  ]);
  // An answer that was overtaken may be from before an edit.
  if (turn < applied) return;
  applied = turn;

  const old = store.balancers;
  store.balancers = new Map();
  for (const fresh of list.balancers) {
    const key = keyOf(fresh.vhost, fresh.name);
    store.balancers.set(key, measure(fresh, old.get(key), performance.now() / 1000));
  }
  const whole = seconds === HISTORY_SECONDS || [...store.balancers.keys()].every((key) => old.has(key));
  historyRead = whole ? time : -Infinity;
  if (fields) fieldsRead = time;
  if (fields && JSON.stringify(fields) !== JSON.stringify(store.fields)) store.fields = fields;
  Object.assign(store, { events, updated: now(), stale: "" });
}

/** Reads everything now, and again each second from then on. */
export async function refresh() {
  const turn = ++started;
  const began = performance.now();
  clearTimeout(timer);
  const overdue = setTimeout(() => turn > applied && markStale("The server is not answering."), OVERDUE);
  const failure = await poll(turn).then(() => "", messageOf);
  clearTimeout(overdue);
  if (turn === started) {
    // A server that is slow to answer gets as long again to rest.
    const took = performance.now() - began;
    const pause = document.hidden ? EVERY_WHILE_HIDDEN : Math.max(EVERY - took, Math.min(took, OVERDUE));
    timer = setTimeout(refresh, pause);
  }
  if (failure && turn > applied) markStale(failure);
  else notify();
}

document.addEventListener("visibilitychange", () => started && !document.hidden && refresh());
