// The edits that the dashboard makes, with the questions that come before some of them.
import { messageOf, Problem, send, submit } from "./api.js";
import { confirm, notice } from "./dialogs.js";
import * as format from "./format.js";
import { refresh } from "./store.js";

/** @typedef {"Drain" | "Enable" | "Disable" | "Remove"} Verb */

/** @type {Record<Verb, {done: string, change: Change}>} */
const VERBS = {
  Drain: { done: "Draining", change: { settings: { draining: true } } },
  Enable: { done: "Enabled", change: { settings: { draining: false, disabled: false, stopped: false } } },
  Disable: { done: "Disabled", change: { settings: { disabled: true } } },
  Remove: { done: "Removed", change: { op: "remove" } },
};

/**
 * Resolves, once the store shows the result, to whether the user went through with it. Throws a refusal.
 * @param {Balancer} balancer @param {Change[]} changes
 */
export async function apply(balancer, changes) {
  try {
    await submit(balancer, changes, false);
  } catch (error) {
    if (!(error instanceof Problem && error.status === 409 && error.field === "force")) throw error;
    const text = `This leaves ${balancer.name} with no usable member. New requests will fail until one is back.`;
    if (!(await confirm("Take out the last member?", text, "Take it out"))) return false;
    await submit(balancer, changes, true);
  }
  await refresh();
  return true;
}

/** @param {Balancer} balancer */
export async function restart(balancer) {
  const text = "Each new process starts before an old one goes, and requests in flight will finish.";
  if (!(await confirm(`Restart the processes of ${balancer.name}?`, text, "Restart"))) return;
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
 * @param {(message: string) => void} [onRefusal]
 */
export async function act(verb, balancer, members, onRefusal = (message) => notice(message, true)) {
  const { done, change } = VERBS[verb];
  if (verb === "Remove" && !(await confirmRemoval(members))) return false;
  try {
    const changes = members.map((member) => ({ ...change, member: member.id }));
    if (!(await apply(balancer, changes))) return false;
    notice(`${done} ${nameOf(members)}`);
    return true;
  } catch (error) {
    onRefusal(messageOf(error));
    return false;
  }
}
