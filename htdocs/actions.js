// The edits that the dashboard makes, with the questions that come before some of them.
import { messageOf, Problem, send, submit } from "./api.js";
import { confirm, notice } from "./dialogs.js";
import * as format from "./format.js";
import { titleOf } from "./routes.js";
import { refresh, store } from "./store.js";

/** @typedef {"Drain" | "Enable" | "Disable" | "Remove"} Verb */

/** @type {Record<Verb, {done: string, change: Change}>} */
const VERBS = {
  Drain: { done: "Draining", change: { settings: { draining: true } } },
  Enable: { done: "Enabled", change: { settings: { draining: false, disabled: false, stopped: false } } },
  Disable: { done: "Disabled", change: { settings: { disabled: true } } },
  Remove: { done: "Removed", change: { op: "remove" } },
};

/**
 * A change that holds only if the settings that it touches are still as the user saw them.
 * @param {Balancer | Member} seen @param {Record<string, Value | null>} settings @returns {Change}
 */
export function changeOf(seen, settings) {
  const expect = Object.fromEntries(Object.keys(settings).map((name) => [name, seen.settings[name]]));
  return { member: "id" in seen ? seen.id : undefined, settings, expect };
}

/**
 * The changes, expecting the settings as they are now; and those settings that were expected to be otherwise.
 * @param {Balancer} balancer @param {Change[]} changes
 */
function renew(balancer, changes) {
  const members = new Map(balancer.members.map((member) => [member.id, member]));
  /** @type {string[]} */
  const conflicts = [];
  const renewed = changes.map((change) => {
    const subject = change.member ? members.get(change.member) : balancer;
    if (!subject || !change.settings || !change.expect) return change;
    const whose = "url" in subject ? ` of ${format.address(subject.url)}` : "";
    for (const [name, value] of Object.entries(change.expect))
      if (value !== subject.settings[name]) conflicts.push(name + whose);
    return { ...change, expect: changeOf(subject, change.settings).expect };
  });
  return { renewed, conflicts };
}

/** @param {string[]} items */
function listOf(items) {
  const most = 10;
  return items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");
}

/**
 * Resolves, once the store shows the result, to whether the user went through with it. Throws a refusal.
 * @param {Balancer} balancer @param {Change[]} changes @param {string} [reason] @param {boolean} [force]
 * @returns {Promise<boolean>}
 */
export async function apply(balancer, changes, reason = "", force = false) {
  try {
    await submit(balancer, changes, force, reason);
  } catch (error) {
    if (error instanceof Problem && error.status === 412) {
      await refresh();
      const { renewed, conflicts } = renew(store.balancers.get(balancer.key) ?? balancer, changes);
      const text =
        conflicts.length > 1 ? `${error.message} In all, this has changed: ${listOf(conflicts)}.` : error.message;
      return (
        (await confirm("Someone else has changed this", text, "Apply mine")) && apply(balancer, renewed, reason, force)
      );
    }
    if (!(error instanceof Problem && error.status === 409 && error.field === "force")) throw error;
    const text = `This leaves ${titleOf(balancer)} with no usable member. New requests will fail until one is back.`;
    return (await confirm("Take out the last member?", text, "Take it out")) && apply(balancer, changes, reason, true);
  }
  await refresh();
  return true;
}

/** @param {Balancer} balancer */
export async function restart(balancer) {
  const edited = balancer.members.filter((member) => member.spawned && Object.keys(member.overrides).length);
  const warning = edited.length ? ` The edits of ${nameOf(edited)} end with the old processes.` : "";
  const text = `Each new process starts before an old one goes, and requests in flight will finish.${warning}`;
  if (!(await confirm(`Restart the processes of ${titleOf(balancer)}?`, text, "Restart"))) return;
  try {
    await send(balancer, "POST", "restart");
    notice(`Restarting ${balancer.name}`);
    await refresh();
  } catch (error) {
    notice(messageOf(error), true);
  }
}

/** Throws a refusal. @param {Balancer} balancer @param {{group: string, steps: string, interval: string}} plan */
export async function startRollout(balancer, plan) {
  await send(balancer, "POST", "rollout", plan);
  await refresh();
}

/** @param {Balancer} balancer */
export async function abortRollout(balancer) {
  const text = "The group gets no more requests, and its sessions move to the other members.";
  if (!(await confirm(`Abort the rollout of ${balancer.rollout?.group}?`, text, "Abort"))) return;
  await refresh();
  const current = store.balancers.get(balancer.key)?.rollout;
  if (current?.started !== balancer.rollout?.started || current?.group !== balancer.rollout?.group)
    return notice("Another rollout has begun since, so nothing was aborted.", true);
  await send(balancer, "DELETE", "rollout").then(refresh, (error) => notice(messageOf(error), true));
}

/** @param {Balancer} balancer @param {RemovedMember} member */
export async function restore(balancer, { url }) {
  try {
    await apply(balancer, [{ op: "add", url }]);
    notice(`Restored ${format.address(url)}`);
  } catch (error) {
    notice(messageOf(error), true);
  }
}

/** @param {Member[]} members */
export function nameOf(members) {
  return members.length === 1 ? format.address(members[0].url) : format.plural(members.length, "member");
}

/** @param {Member[]} members */
function confirmRemoval(members) {
  const busy = members.reduce((sum, member) => sum + member.counters.busy, 0);
  const finishing = busy ? `${format.plural(busy, "request")} in flight will finish. ` : "";
  return confirm(`Remove ${nameOf(members)}?`, `${finishing}Sticky sessions will lose their member.`, "Remove");
}

/**
 * Resolves to whether it was done.
 * @param {Verb} verb @param {Balancer} balancer @param {Member[]} members
 * @param {{reason?: string, onRefusal?: (message: string) => void}} [options]
 */
export async function act(verb, balancer, members, { reason, onRefusal = (message) => notice(message, true) } = {}) {
  const { done, change } = VERBS[verb];
  if (verb === "Remove" && !(await confirmRemoval(members))) return false;
  try {
    const changes = members.map((member) =>
      change.settings ? changeOf(member, change.settings) : { ...change, member: member.id },
    );
    if (!(await apply(balancer, changes, reason))) return false;
    notice(`${done} ${nameOf(members)}`);
    return true;
  } catch (error) {
    onRefusal(messageOf(error));
    return false;
  }
}
