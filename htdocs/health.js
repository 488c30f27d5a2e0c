// Says in words how a member or a balancer is doing.
import * as format from "./format.js";
import { HISTORY_SECONDS, keyOf, onset, RECENT_SECONDS, recentRate } from "./measure.js";
import { store } from "./store.js";

const ERROR_SHARE = 0.01;
const FLAPS = 3;
const FAILING = ["down", "ejected"];

/** Worst first. @type {Tone[]} */
const TONES = ["bad", "warn", "info", "idle", "good"];

/** @param {{tone: Tone}} status */
export const rank = (status) => TONES.indexOf(status.tone);

/** @param {{tone: Tone}} status */
export const isTrouble = (status) => status.tone === "bad" || status.tone === "warn";

/** @param {Member} member */
export const isOff = (member) => Boolean(member.settings.disabled || member.settings.stopped);

/** @param {Member} member */
export const isFailing = (member) => FAILING.includes(member.state);

/** @param {Member} member */
export const isUsable = (member) =>
  !isOff(member) && !member.settings.draining && !member.drainedby && !isFailing(member);

/**
 * A member that the operator has taken out is no trouble, whatever its health, once it has no work left.
 * @param {Member} member @returns {Status}
 */
export function memberStatus(member) {
  const { settings, counters } = member;
  if (isOff(member)) return { label: settings.stopped ? "Stopped" : "Disabled", tone: "idle", icon: "off" };
  if (settings.draining && !counters.busy && member.stickyRate === 0) {
    return { label: "Drained", tone: "idle", icon: "draining" };
  }
  if (member.untested) return { label: "Starting", tone: "info", icon: "warming" };
  if (member.state === "down") return { label: "Down", tone: "bad", icon: "down" };
  if (settings.draining || member.drainedby) return { label: "Draining", tone: "info", icon: "draining" };
  if (member.state === "ejected") return { label: "Ejected", tone: "warn", icon: "warning" };
  if (member.state === "warming") return { label: "Warming", tone: "info", icon: "warming" };
  if (!member.share && (settings.standby || settings.spare || settings.lbset || settings.group)) {
    return { label: settings.spare ? "Spare" : "Standby", tone: "idle", icon: "standby" };
  }
  return { label: "Up", tone: "good", icon: "up" };
}

/** @param {Member} member */
export function memberReason(member) {
  const { settings, counters } = member;
  const leaving = settings.draining || isOff(member);
  if (isFailing(member)) return leaving ? `${format.capital(member.state)}: ${member.reason}` : member.reason;
  if (member.drainedby && !leaving) return format.capital(member.reason);
  if (leaving && counters.busy) return `${format.plural(counters.busy, "request")} left`;
  if (settings.draining && !isOff(member)) {
    if (member.stickyRate === null) return "";
    return member.stickyRate ? `Sessions still send ${format.number(member.stickyRate)}/s` : "Nothing in flight";
  }
  return !leaving && !member.share && settings.lbset ? `In set ${settings.lbset}` : "";
}

/** @param {Balancer} balancer @returns {Finding[]} */
function ownFindings({ members, history, counters, spawn, discovery }) {
  /** @type {Finding[]} */
  const found = [];
  const onDemand = spawn && !spawn.failure && !members.length;
  if (spawn?.failure) {
    const why = `A spawned process ${spawn.failure}`;
    found.push({ key: "spawn", label: "Cannot start", tone: "bad", icon: "down", why });
  }
  if (!members.some(isUsable) && !onDemand) {
    const why = members.length ? "No member is fit to take new requests" : "The balancer has no members";
    found.push({ key: "none", label: "Unavailable", tone: "bad", icon: "down", why });
  }
  for (const { source, target, error } of discovery ?? []) {
    const why = `${source} ${target}: ${error}`;
    if (error) found.push({ key: `${source} ${target}`, label: "Discovery", tone: "warn", icon: "warning", why });
  }
  if (counters.waiting) {
    const why = `${format.plural(counters.waiting, "request")} waiting for a member`;
    found.push({ key: "queue", label: "Queue", tone: "warn", icon: "slow", why, since: onset(history, "waiting") });
  }
  const errors = recentRate(history, "errors");
  if (errors > recentRate(history, "requests") * ERROR_SHARE) {
    const why = `${format.plural(errors * RECENT_SECONDS, "error")} in the last ${RECENT_SECONDS} s`;
    found.push({ key: "errors", label: "Errors", tone: "warn", icon: "warning", why, since: onset(history, "errors") });
  }
  return found;
}

/** How often each member, by its URL, has dropped out within the charts' time. @param {Balancer} balancer */
function dropouts(balancer) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const event of store.events) {
    const dropped = event.what === "state" && !FAILING.includes(event.old) && FAILING.includes(event.new);
    if (!dropped || keyOf(event.vhost, event.balancer) !== balancer.key) continue;
    if (store.updated - Date.parse(event.when) < HISTORY_SECONDS * 1000) {
      counts.set(event.member, (counts.get(event.member) ?? 0) + 1);
    }
  }
  return counts;
}

/** What an operator should know of, worst first. @param {Balancer} balancer */
export function findings(balancer) {
  /** @type {Finding[]} */
  const found = [];
  const drops = dropouts(balancer);
  for (const member of balancer.members) {
    const flaps = drops.get(member.url) ?? 0;
    const status = memberStatus(member);
    if (isTrouble(status)) {
      found.push({ ...status, key: member.id, member, why: member.reason, since: member.since });
    } else if (status.label === "Draining") {
      found.push({ ...status, key: member.id, member, why: memberReason(member) });
    } else if (flaps >= FLAPS && isUsable(member)) {
      const why = `Dropped out ${flaps} times in five minutes`;
      found.push({ key: member.id, label: "Flapping", tone: "info", icon: "flapping", member, why });
    } else if (member.slow && isUsable(member)) {
      const why = `${format.latency(member.latency)} to answer, far above the others`;
      found.push({ key: member.id, label: "Slow", tone: "info", icon: "slow", member, why });
    }
  }
  // A member's trouble is the likely cause of errors and queues, so it goes before them.
  const own = ownFindings(balancer);
  const grave = own.filter(({ tone }) => tone === "bad");
  return [...new Set([...grave, ...found, ...own])].sort((a, b) => rank(a) - rank(b));
}

/** @param {Finding[]} found @returns {Status} */
export function verdict(found) {
  if (found.some((finding) => finding.key === "none")) return { label: "Unavailable", tone: "bad", icon: "down" };
  if (found.some(isTrouble)) return { label: "Degraded", tone: "warn", icon: "warning" };
  return { label: "Healthy", tone: "good", icon: "up" };
}
