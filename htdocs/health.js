// Puts the server's findings, and a member's state, into words and colours.
import * as format from "./format.js";
import { RECENT_SECONDS } from "./measure.js";

const FAILING = ["down", "ejected"];

/** A kind that is not here is shown by its name. @type {Record<string, Partial<Status>>} */
const KINDS = {
  unavailable: { icon: "down" },
  "all-failing": { label: "Failing", icon: "down" },
  spawn: { label: "Cannot start", tone: "bad", icon: "down" },
  stuck: { tone: "bad", icon: "slow" },
  down: { tone: "bad", icon: "down" },
  queue: { icon: "slow" },
  slow: { icon: "slow" },
  flapping: { icon: "flapping" },
};

/** @type {Record<ApiFinding["severity"], Tone>} */
const SEVERITIES = { critical: "bad", warning: "warn", notice: "info" };

/** Worst first. @type {Tone[]} */
const TONES = ["bad", "warn", "info", "idle", "good"];

/** @param {{tone: Tone}} status */
export const rank = (status) => TONES.indexOf(status.tone);

/** @param {{tone: Tone}} status */
export const isTrouble = (status) => status.tone === "bad" || status.tone === "warn";

/** @param {Member} member */
export const isOff = (member) => Boolean(member.settings.disabled || member.settings.stopped);

/** @param {Member} member @param {string} kind Of a finding. */
export const has = (member, kind) => Boolean(member.findings?.includes(kind));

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
  if (settings.draining && !counters.busy && member.stickyAge >= RECENT_SECONDS) {
    return { label: "Drained", tone: "idle", icon: "draining" };
  }
  if (has(member, "stuck")) return { label: "Stuck", tone: "bad", icon: "slow" };
  if (member.untested) return { label: "Starting", tone: "info", icon: "warming" };
  if (member.state === "down") return { label: "Down", tone: "bad", icon: "down" };
  if (settings.draining || member.drainedby) return { label: "Draining", tone: "info", icon: "draining" };
  if (member.state === "ejected") return { label: "Ejected", tone: "warn", icon: "warning" };
  if (has(member, "errors")) return { label: "Errors", tone: "warn", icon: "warning" };
  if (member.state === "warming") return { label: "Warming", tone: "info", icon: "warming" };
  if (!member.share && (settings.standby || settings.spare || settings.lbset || settings.group)) {
    return { label: settings.spare ? "Spare" : "Standby", tone: "idle", icon: "standby" };
  }
  return { label: "Up", tone: "good", icon: "up" };
}

/** @param {Balancer} balancer @param {Member} member */
export function memberReason(balancer, member) {
  const { settings, counters } = member;
  const found = balancer.findings.find((each) => each.member === member.url && /stuck|errors/.test(each.kind));
  if (found) return format.capital(found.detail);
  const leaving = settings.draining || isOff(member);
  if (isFailing(member)) return leaving ? `${format.capital(member.state)}: ${member.reason}` : member.reason;
  if (member.drainedby && !leaving) return format.capital(member.reason);
  if (leaving && counters.busy) return `${format.plural(counters.busy, "request")} left`;
  if (settings.draining && !isOff(member)) {
    return member.stickyAge < RECENT_SECONDS
      ? `Sessions still send, the last ${member.stickyAge} s ago`
      : "Nothing in flight";
  }
  return !leaving && !member.share && settings.lbset ? `In set ${settings.lbset}` : "";
}

/** The server's findings, and after them the drains that are under way. @param {Balancer} balancer @returns {Finding[]} */
export function findings(balancer) {
  const found = balancer.findings.map(({ kind, severity, member, since, detail }, index) => ({
    key: `${kind} ${member ?? index}`,
    label: format.capital(kind),
    tone: SEVERITIES[severity],
    icon: /** @type {const} */ ("warning"),
    ...KINDS[kind],
    member,
    since,
    why: member || kind === "discovery" ? detail : format.capital(detail),
  }));
  const drains = balancer.members
    .filter((member) => memberStatus(member).label === "Draining")
    .map((member) => ({
      ...memberStatus(member),
      key: member.id,
      member: member.url,
      why: memberReason(balancer, member),
    }));
  return [...found, ...drains];
}

/** @param {Balancer} balancer @returns {Status} */
export function verdict({ findings: [worst] }) {
  if (worst?.severity === "critical") {
    return { label: worst.kind === "unavailable" ? "Unavailable" : "Failing", tone: "bad", icon: "down" };
  }
  if (worst?.severity === "warning") return { label: "Degraded", tone: "warn", icon: "warning" };
  return { label: "Healthy", tone: "good", icon: "up" };
}
