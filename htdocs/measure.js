// Puts a balancer together from the API's answers, and reads its history.

export const HISTORY_SECONDS = 300;
export const RECENT_SECONDS = 10;

/** @type {Figure[]} */
const FIGURES = ["requests", "errors", "failed", "limited", "retries", "waiting", "p50", "p95", "p99"];

/** @param {string} vhost @param {string} name */
export const keyOf = (vhost, name) => `${vhost} ${name}`;

/** @param {ApiMember} member */
export const errorsOf = (member) => member.counters.failed + member.counters["5xx"];

/** @param {Series} history @param {Figure} figure */
export function recentRate(history, figure) {
  const values = history[figure].slice(-RECENT_SECONDS).filter((value) => value !== null);
  return values.reduce((sum, value) => sum + value, 0) / (values.length || 1);
}

/** @param {Series} history @param {Figure} figure */
export const latest = (history, figure) => history[figure].at(-1) ?? null;

/** A second that no server has told of is null. @param {Series | undefined} old @param {Series} fresh */
export function extend(old, fresh) {
  const merged = { ...fresh, start: fresh.start + fresh.requests.length - HISTORY_SECONDS };
  for (const figure of FIGURES) {
    merged[figure] = Array.from({ length: HISTORY_SECONDS }, (_, index) => {
      const second = merged.start + index;
      const source = second >= Math.max(fresh.start, fresh.since) ? fresh : old;
      return source?.[figure][second - source.start] ?? null;
    });
  }
  return merged;
}

/**
 * @param {ApiBalancer} fresh With its `figures`.
 * @param {ApiMember[]} details Of those members that have changed, each but the first with brief settings.
 * @param {Member[]} old
 * @returns {Member[]}
 */
export function measure({ figures = [], window = 1 }, details, old) {
  const before = new Map(old.map((member) => [member.id, member]));
  const changed = new Map(details.map((each) => [each.id, each]));
  const total = figures.reduce((sum, row) => sum + row[5], 0);
  return figures.flatMap((row) => {
    const [id, version, share, busy, streams, attempts, errors, latency, stickyAge, failed, bad, sent, received] = row;
    const detail = changed.get(id);
    const member = detail ? { ...detail, settings: { ...details[0].settings, ...detail.settings } } : before.get(id);
    if (!member) return [];
    const counters = { ...member.counters, busy, failed, "5xx": bad, sent, received };
    return {
      ...member,
      counters: streams || "streams" in member.counters ? { ...counters, streams } : counters,
      version,
      share: share / 1e6,
      latency: latency / 1e6,
      rate: attempts / window,
      errorRate: errors / window,
      actualShare: total ? attempts / total : null,
      stickyAge: stickyAge < 0 ? Infinity : stickyAge,
      drainFrom: member.settings.draining ? Math.max(busy, before.get(id)?.drainFrom ?? 0) : 0,
    };
  });
}
