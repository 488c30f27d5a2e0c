// What the dashboard knows, and the polling that keeps it current.
import { messageOf, now, request } from "./api.js";
import { extend, HISTORY_SECONDS, keyOf, measure } from "./measure.js";

const EVERY = 1000;
const EVERY_WHILE_HIDDEN = 5000;
const OVERDUE = 4000;
const FIELDS_EVERY = 10000;
const EVENTS_KEPT = 512;

// The members' own figures are read a second less often for each so many, down to every few seconds.
const MEMBERS_PER_SECOND = 400;
const FIGURES_AT_LEAST_EVERY = 5000;
const MOST_IDS = 200;

export const store = {
  /** Replaced only when its content changes. @type {Fields} */
  fields: { balancer: [], member: [], lbmethods: [], hcmethods: [], readonly: true },
  /** @type {Map<string, Balancer>} */
  balancers: new Map(),
  /** Oldest first. @type {BalancerEvent[]} */
  events: [],
  /** Whether older events of each kind have been dropped. */
  gone: { edits: false, automatic: false },
  /** The id of a member whose every counter is in sight. */
  watched: "",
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
let figuresDue = 0;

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
  figuresDue = 0;
  notify();
}

/** Asks for the last known event again: if that has gone, the server has restarted and counts anew. */
async function readEvents() {
  const known = store.events;
  const last = known.at(-1);
  /** @type {Pick<typeof store, "events" | "gone">} */
  const { events, gone } = await request("events", { after: String(last ? last.id - 1 : 0) });
  if (!last) return { events, gone };
  if (events[0]?.id !== last.id || events[0].when !== last.when) return request("events");
  const all = [...known, ...events.slice(1)];
  const ofKind = (/** @type {boolean} */ automatic) => all.filter((each) => each.automatic === automatic);
  return {
    events: [true, false].flatMap((kind) => ofKind(kind).slice(-EVENTS_KEPT)).sort((a, b) => a.id - b.id),
    gone,
  };
}

/** @param {ApiBalancer} balancer */
const knownOf = ({ vhost, name }) => store.balancers.get(keyOf(vhost, name));

/** @param {ApiBalancer | undefined} balancer */
const gist = (balancer) => `${balancer?.revision} ${balancer?.findings.map(({ kind, member }) => kind + member)}`;

/** @param {number} seconds Of history. @returns {Promise<ApiBalancer[]>} */
async function readBalancers(seconds) {
  const read = async (/** @type {string} */ members) =>
    (await request("balancers", { watch: String(seconds), members })).balancers;
  /** @type {ApiBalancer[] | null} */
  const heads = performance.now() < figuresDue ? await read("none") : null;
  return heads?.every((each) => gist(each) === gist(knownOf(each))) ? heads : read("figures");
}

/** All that is known of the members that have changed, by their balancer's key. @param {ApiBalancer[]} balancers */
async function readDetails(balancers) {
  const ids = balancers.flatMap((balancer) => {
    const versions = new Map(knownOf(balancer)?.members.map(({ id, version }) => [id, version]));
    return (balancer.figures ?? []).flatMap(([id, version]) =>
      versions.get(id) === version && id !== store.watched ? [] : id,
    );
  });
  /** @type {{balancers: (ApiBalancer & {members: ApiMember[]})[]}} */
  const answer = ids.length
    ? await request("balancers", { watch: "1", members: ids.length > MOST_IDS ? "" : ids.join() })
    : { balancers: [] };
  return new Map(answer.balancers.map(({ vhost, name, members }) => [keyOf(vhost, name), members]));
}

/** @param {number} turn */
async function poll(turn) {
  const time = Date.now();
  const seconds = Math.min(HISTORY_SECONDS, Math.ceil(Math.abs(time - historyRead) / 1000) + 3);
  const [list, { events, gone }, fields] = await Promise.all([
    readBalancers(seconds),
    readEvents(),
    Math.abs(time - fieldsRead) > FIELDS_EVERY ? request("fields") : null,
  ]);
  const old = store.balancers;
  const details = await readDetails(list);
  // An answer that was overtaken may be from before an edit.
  if (turn < applied) return;
  applied = turn;

  store.balancers = new Map();
  for (const fresh of list) {
    const key = keyOf(fresh.vhost, fresh.name);
    const before = old.get(key)?.members ?? [];
    const members = fresh.figures ? measure(fresh, details.get(key) ?? [], before) : before;
    store.balancers.set(key, { ...fresh, key, members, history: extend(old.get(key)?.history, fresh.history) });
  }
  const rows = list.reduce((sum, { figures }) => sum + (figures?.length ?? 0), 0);
  if (rows)
    figuresDue = performance.now() + Math.min(FIGURES_AT_LEAST_EVERY, (EVERY * rows) / MEMBERS_PER_SECOND) - EVERY;
  const whole = seconds === HISTORY_SECONDS || [...store.balancers.keys()].every((key) => old.has(key));
  historyRead = whole ? time : -Infinity;
  if (fields) fieldsRead = time;
  if (fields && JSON.stringify(fields) !== JSON.stringify(store.fields)) store.fields = fields;
  Object.assign(store, { events, gone, updated: now(), stale: "" });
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

// The age of stale figures counts on while a request hangs.
setInterval(() => store.stale && notify(), EVERY);

document.addEventListener("visibilitychange", () => started && !document.hidden && refresh());
