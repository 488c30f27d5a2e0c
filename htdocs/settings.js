// The drawer with every setting of a balancer or a member. The server's field table decides what is in it.
import { act } from "./actions.js";
import { openDialog } from "./dialogs.js";
import { h, setText, uniqueId } from "./dom.js";
import { editor } from "./editor.js";
import * as format from "./format.js";
import { memberReason, memberStatus } from "./health.js";
import { titleOf } from "./routes.js";
import { store, subscribe } from "./store.js";
import { badge, figure, reasonBox } from "./widgets.js";

/** A field goes under the first heading that it matches, so the last takes any new one. @type {[string, RegExp][]} */
const GROUPS = [
  ["Traffic", /^(lb|hash|loadfactor|slowstart|maxbusy|maxstreams|hedge)/],
  ["Sessions", /^(route|redirect|sticky|scolon|nofailover|affinity)/],
  ["Groups", /^(group|split|closedgroups)$/],
  ["Availability", /^(draining|disabled|stopped|standby|spare)$/],
  ["Retries", /^(retry.|replay|maxattempts)/],
  ["Failures", /^(eject|failon|forcerecovery|ignoreerrors|retry)/],
  ["Queue and limits", /queue|^(stream)?timeout|^clientlimit|^rate|^async/],
  ["Health checks", /^(probe|hc)/],
  ["Other", /./],
];

/** mod_proxy_hcheck's settings mean nothing without it. @param {Field[]} fields */
export function offered(fields) {
  return fields.filter((field) => store.fields.hcmethods.length || !field.name.startsWith("hc"));
}

/** The field table marks names with backticks. @param {Field} field */
export function helpFor(field) {
  const help = field.help.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
  const bounds = field.type === "flag" ? "" : ` ${format.capital(field.allowed)}.`;
  const note = field.live === false ? " Only the configuration can change it." : bounds;
  return [...help, h("span", { class: "bounds" }, note)];
}

/** @param {Field[]} fields @returns {Part<import("./editor.js").Target>} */
function form(fields) {
  const sections = GROUPS.map(([title]) => h("section", {}, h("h3", {}, title)));
  const editors = offered(fields).map((field) => {
    const id = uniqueId();
    const part = editor(field, field.name, id);
    const about = h("div", {}, h("b", {}, field.name), h("p", { id }, ...helpFor(field)));
    const group = GROUPS.findIndex(([, pattern]) => pattern.test(field.name));
    sections[group].append(h("div", { class: "setting" }, about, part.element));
    return part;
  });
  return {
    element: h("div", {}, ...sections.filter((section) => section.children.length > 1)),
    update: (target) => editors.forEach((each) => each.update(target)),
  };
}

/** @param {Member} first @returns {Part<{balancer: Balancer, member: Member}>} */
function summary(first) {
  const status = badge();
  const reason = h("span", { class: "why" });
  const names = Object.keys(first.counters);
  const counters = names.map(figure);
  return {
    element: h(
      "div",
      { class: "summary" },
      h("p", {}, status.element, reason),
      h("dl", { class: "figures" }, ...counters.map((each) => each.element)),
    ),
    update({ balancer, member }) {
      status.update(memberStatus(member));
      setText(reason, memberReason(balancer, member));
      names.forEach((name, index) => {
        const text = name === "sent" || name === "received" ? format.bytes : format.number;
        counters[index].update(text(member.counters[name]));
      });
    },
  };
}

/** @param {Balancer} balancer @param {Member} [member] */
export function openSettings(balancer, member) {
  const stale = h("p", { class: "refusal" });
  const about = member && summary(member);
  const settings = form(member ? store.fields.member : store.fields.balancer);
  const body = h("div", { class: "body", tabindex: 0, role: "group", "aria-label": "Settings" });
  body.append(stale, about?.element ?? "", settings.element);

  const refusal = h("p", { class: "refusal grow", role: "alert" });
  const reason = reasonBox();
  reason.addEventListener("input", update);
  const onRefusal = (/** @type {string} */ message) => setText(refusal, message);
  const remove = () => member && act("Remove", balancer, [member], { reason: reason.value, onRefusal });
  const footer = h(
    "footer",
    {},
    h("p", { class: "muted grow" }, "Enter saves a value, and it takes effect at once."),
    reason,
    member && h("button", { class: "risky", click: remove }, "Remove member"),
    refusal,
  );
  const title = member ? member.url : `Settings of ${titleOf(balancer)}`;
  const dialog = openDialog("drawer", title, body, !store.fields.readonly && footer);

  function update() {
    const fresh = store.balancers.get(balancer.key);
    const own = member && fresh?.members.find((each) => each.id === member?.id);
    if (!fresh || (member && !own)) return dialog.close();
    [balancer, member] = [fresh, own];
    setText(stale, store.stale && `These values are stale. ${store.stale}`);
    if (member) about?.update({ balancer, member });
    settings.update({ balancer, member, reason: reason.value });
  }
  store.watched = member?.id ?? "";
  dialog.addEventListener("close", () => (store.watched = ""));
  dialog.addEventListener("close", subscribe(update));
  update();
}
