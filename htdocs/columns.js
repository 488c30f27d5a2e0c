// The columns of the member table: how each sorts, and the cell that it shows.
import { h, setText } from "./dom.js";
import { editor } from "./editor.js";
import * as format from "./format.js";
import { has, isOff, memberReason, memberStatus, rank } from "./health.js";
import { errorsOf } from "./measure.js";
import { openSettings } from "./settings.js";
import { store } from "./store.js";
import { badge, lasting } from "./widgets.js";

/** @typedef {{balancer: Balancer, member: Member, topShare: number, sharesRoute: boolean}} Row */
/**
 * @typedef {object} Column
 * @property {string} name
 * @property {string} title
 * @property {string} [hint]
 * @property {boolean} [numeric] Sorts largest first.
 * @property {(member: Member) => string | number} key
 * @property {(first: Row) => Part<Row>} cell
 */

/** These overrides are plain to see in the row itself. */
const SHOWN = ["route", "loadfactor", "group"];

/** @type {Record<string, string>} */
const ORIGINS = { config: "", api: "added live", spawn: "spawned" };

/** An address may wrap before a path or port, and between the words of a name, but not in a number. @param {string} address */
const breakable = (address) => address.split(/(?=[/:]|\.[a-z])/i).flatMap((part) => [h("wbr"), part]);

/** @param {Row} row @returns {Part<Row>} */
function nameCell(row) {
  const open = () => openSettings(row.balancer, row.member);
  const name = h(
    "button",
    { class: "link", "aria-haspopup": "dialog", click: open },
    ...breakable(format.address(row.member.url)),
  );
  const notes = h("small", { class: "overrides" });
  return {
    element: h("div", {}, name, notes),
    update(fresh) {
      row = fresh;
      const others = Object.keys(row.member.overrides).filter(
        (field) => !SHOWN.includes(field) && row.member.source !== "api",
      );
      const origin = ORIGINS[row.member.source] ?? `from ${row.member.name ?? "a file"}`;
      const isLocal = row.member.local || Object.values(row.member.overrides).some(({ local }) => local);
      const words = [
        row.member.settings.group && `group ${row.member.settings.group}`,
        origin,
        others.length && `overrides ${others.join(", ")}`,
        row.sharesRoute && "another member has its route",
        isLocal && "edited on this server alone",
      ];
      setText(notes, words.filter(Boolean).join(" · "));
    },
  };
}

/** The edit that took the member out. @param {Member} member */
function takenOut({ settings, edits }) {
  return edits?.[["stopped", "disabled", "draining"].find((name) => settings[name]) ?? ""];
}

/** @returns {Part<Row>} */
function stateCell() {
  const status = badge();
  const since = h("span", { class: "since" });
  const progress = h("progress", { "aria-label": "Requests finished since draining began" });
  const reason = h("small");
  const author = h("small", { class: "author" });
  return {
    element: h("div", {}, status.element, since, progress, reason, author),
    update({ balancer, member }) {
      const { busy } = member.counters;
      const now = memberStatus(member);
      const edit = takenOut(member);
      const began = member.settings.draining || isOff(member) ? edit?.when : member.since;
      const quiet = now.label === "Drained" && began && store.updated - member.stickyAge * 1000 > Date.parse(began);
      status.update(now);
      setText(
        since,
        began && now.label !== "Draining"
          ? quiet
            ? `for ${format.span(member.stickyAge * 1000)}`
            : lasting(began)
          : "",
      );
      setText(author, edit ? `By ${edit.who}${edit.why && `: ${edit.why}`}` : "");
      setText(reason, memberReason(balancer, member));
      progress.hidden = now.label !== "Draining" || !member.drainFrom;
      progress.max = member.drainFrom || 1;
      progress.value = member.drainFrom - busy;
    },
  };
}

/** @param {string} name @returns {Column["cell"]} */
function editorCell(name) {
  return ({ member }) => {
    const field = /** @type {Field} */ (store.fields.member.find((each) => each.name === name));
    return editor(field, `${name} of ${format.address(member.url)}`);
  };
}

/** @returns {Part<Row>} */
function shareCell() {
  const actual = h("b");
  const intended = h("span", { class: "muted" });
  const fill = h("i");
  const tick = h("u");
  return {
    element: h("div", {}, actual, intended, h("div", { class: "meter", "aria-hidden": "true" }, fill, tick)),
    update({ member, topShare }) {
      setText(actual, format.percent(member.actualShare));
      setText(intended, ` / ${format.percent(member.share)}`);
      fill.style.width = `${((member.actualShare ?? 0) / topShare) * 100}%`;
      tick.style.left = `${(member.share / topShare) * 100}%`;
    },
  };
}

/** A value with a note under it. @param {(member: Member) => [string, string?, Tone?]} read @returns {Column["cell"]} */
function textCell(read) {
  return () => {
    const value = h("span");
    const note = h("small");
    return {
      element: h("div", {}, value, note),
      update({ member }) {
        const [text, remark = "", tone = ""] = read(member);
        setText(value, text);
        setText(note, remark);
        note.className = tone;
      },
    };
  };
}

/** @type {Column[]} */
export const COLUMNS = [
  { name: "member", title: "Member", key: (member) => member.url, cell: nameCell },
  { name: "state", title: "State", key: (member) => rank(memberStatus(member)), cell: stateCell },
  { name: "route", title: "Route", key: (member) => String(member.settings.route), cell: editorCell("route") },
  {
    name: "factor",
    title: "Factor",
    numeric: true,
    key: (member) => Number(member.settings.loadfactor),
    cell: editorCell("loadfactor"),
  },
  {
    name: "share",
    title: "Share / intended",
    hint: "Its part of the last ten seconds' attempts, and the part that its load factor entitles it to",
    numeric: true,
    key: (member) => member.actualShare ?? member.share,
    cell: shareCell,
  },
  {
    name: "rate",
    title: "Req/s",
    numeric: true,
    key: (member) => member.rate,
    cell: textCell((member) => [format.number(member.rate)]),
  },
  {
    name: "busy",
    title: "In flight",
    hint: "Requests in flight, and maxbusy if the member has one",
    numeric: true,
    key: (member) => member.counters.busy,
    cell: textCell(({ counters: { busy, streams = 0 }, settings: { maxbusy, maxstreams } }) => {
      const apart = Math.min(streams, Number(maxstreams));
      const notes = [
        maxbusy && busy - apart >= Number(maxbusy) ? "at its limit" : "",
        streams && maxstreams ? `and ${format.number(apart)} / ${format.plural(Number(maxstreams), "stream")}` : "",
        streams && !maxstreams ? `with ${format.plural(streams, "stream")}` : "",
      ];
      return [
        format.number(busy - apart) + (maxbusy ? ` / ${format.number(Number(maxbusy))}` : ""),
        notes.filter(Boolean).join(", "),
      ];
    }),
  },
  {
    name: "latency",
    title: "Latency",
    hint: "Smoothed time to the first byte of its answers",
    numeric: true,
    key: (member) => member.latency,
    cell: textCell((member) => [format.latency(member.latency || null), has(member, "slow") ? "slow" : "", "warn"]),
  },
  {
    name: "errors",
    title: "Errors",
    hint: "Attempts that failed or were answered with a 5xx, in all and lately",
    numeric: true,
    key: errorsOf,
    cell: textCell((member) => [
      format.number(errorsOf(member)),
      member.errorRate ? `+${format.number(member.errorRate)}/s` : "",
      "bad",
    ]),
  },
  {
    name: "bytes",
    title: "Bytes",
    hint: "Received from the member, and sent to it",
    numeric: true,
    key: (member) => member.counters.received + member.counters.sent,
    cell: textCell(({ counters }) => [`${format.bytes(counters.received)} in`, `${format.bytes(counters.sent)} out`]),
  },
];
