// Turns successive answers of the API into rates, shares and a rolling history.

export const HISTORY_SECONDS = 300;
export const RECENT_SECONDS = 10;

// A member is slow when it takes this many times as long as its typical peer, and noticeably longer.
const SLOW_TIMES = 4;
const SLOW_MARGIN = 0.05;

/** @type {Figure[]} */
const FIGURES = ["requests", "errors", "retries", "waiting", "p50", "p95", "p99"];

/** @param {string} vhost @param {string} name */
export const keyOf = (vhost, name) => `${vhost} ${name}`;

/** @param {ApiMember} member */
export const errorsOf = (member) => member.counters.failed + member.counters["5xx"];

/** @param {Series} history @param {Figure} figure */
export function recentRate(history, figure) {
  const values = history[figure].slice(-RECENT_SECONDS);
  return values.reduce((/** @type {number} */ sum, value) => sum + (value ?? 0), 0) / RECENT_SECONDS;
}

/** The newest value of the last few seconds. @param {Series} history @param {Figure} figure */
export function latest(history, figure) {
  return history[figure].slice(-RECENT_SECONDS).findLast((value) => value !== null) ?? null;
}

/** When the figure last rose from zero after a quiet spell. @param {Series} history @param {Figure} figure */
export function onset(history, figure) {
  let first = HISTORY_SECONDS;
  for (let at = first - 1; at >= 0 && first - at <= RECENT_SECONDS; at--) if (history[figure][at]) first = at;
  return new Date((history.start + first) * 1000).toISOString();
}

/** A second that neither part covers is null. @param {Series | undefined} old @param {Series} fresh */
function extend(old, fresh) {
  const merged = { ...fresh, start: fresh.start + fresh.requests.length - HISTORY_SECONDS };
  for (const figure of FIGURES) {
    merged[figure] = Array.from({ length: HISTORY_SECONDS }, (_, index) => {
      const second = merged.start + index;
      const source = second >= fresh.start ? fresh : old;
      return source?.[figure][second - source.start] ?? null;
    });
  }
  return merged;
}

/** @param {ApiMember} fresh @param {Member | undefined} old @param {number} time @returns {Member} */
function measureMember(fresh, old, time) {
  const { elected, sticky, busy } = fresh.counters;
  const reading = { time, elected, sticky, errors: errorsOf(fresh) };
  const restarted = old && old.counters.elected > elected;
  const readings = old && !restarted ? old.readings.filter((each) => time - each.time <= RECENT_SECONDS) : [];
  readings.push(reading);
  const first = readings[0];
  const seconds = time - first.time;
  return Object.assign(fresh, {
    readings,
    rate: seconds ? (elected - first.elected) / seconds : null,
    stickyRate: seconds ? (sticky - first.sticky) / seconds : null,
    errorRate: seconds ? (reading.errors - first.errors) / seconds : 0,
    actualShare: null,
    drainFrom: fresh.settings.draining ? Math.max(busy, old?.drainFrom ?? 0) : 0,
    slow: false,
  });
}

/** @param {Member[]} members */
function compare(members) {
  const total = members.reduce((sum, member) => sum + (member.rate ?? 0), 0);
  // How fast an error comes says nothing of how fast the work is done.
  const working = members.filter((member) => member.rate && member.latency && !member.errorRate);
  const latencies = working.map((member) => member.latency).sort((a, b) => a - b);
  const typical = latencies[(latencies.length - 1) >> 1];
  for (const member of members) member.actualShare = total && member.rate !== null ? member.rate / total : null;
  for (const member of working) member.slow = member.latency > Math.max(typical * SLOW_TIMES, typical + SLOW_MARGIN);
}

/**
 * @param {ApiBalancer} fresh An entry of balancers?watch=
 * @param {Balancer | undefined} old @param {number} time In seconds, on any steady clock.
 * @returns {Balancer}
 */
export function measure(fresh, old, time) {
  const before = new Map(old?.members.map((member) => [member.id, member]));
  const members = fresh.members.map((member) => {
    member.settings = { ...fresh.members[0].settings, ...member.settings };
    return measureMember(member, before.get(member.id), time);
  });
  compare(members);
  return { ...fresh, key: keyOf(fresh.vhost, fresh.name), members, history: extend(old?.history, fresh.history) };
}
