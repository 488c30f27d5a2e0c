// Modal dialogs and passing notices.
import { h, uniqueId } from "./dom.js";
import { icon } from "./icons.js";

const NOTICE_LASTS = 5000;

export const notices = h("div", { class: "notices", role: "status" });

/** A failure stays until it is dismissed or another notice comes. @param {string} text @param {boolean} [failed] */
export function notice(text, failed = false) {
  const dismiss = h("button", { class: "quiet", "aria-label": "Dismiss", click: () => box.remove() }, icon("close"));
  const box = h(
    "div",
    { class: "notice" },
    h("span", { class: `mark ${failed ? "bad" : "good"}` }, icon(failed ? "down" : "up")),
    h("span", {}, text),
    failed && dismiss,
  );
  notices.replaceChildren(box);
  if (!failed) setTimeout(() => box.remove(), NOTICE_LASTS);
}

/** Closes it, but asks first if it has typing that is not saved. @param {HTMLDialogElement} dialog */
async function leave(dialog) {
  const text = "What you have typed has not been saved.";
  if (!dialog.querySelector(".dirty") || (await confirm("Discard your changes?", text, "Discard"))) dialog.close();
}

/**
 * Shows a dialog, which leaves the page when it closes. The browser traps and returns the focus.
 * @param {string} kind Its class. @param {string} title @param {import("./dom.js").Child[]} content
 */
export function openDialog(kind, title, ...content) {
  const id = uniqueId();
  const close = h("button", { class: "quiet", "aria-label": "Close", click: () => leave(dialog) }, icon("close"));
  const head = h("header", {}, h("h2", { id, class: "grow" }, title), close);
  const dialog = h("dialog", { class: kind, "aria-labelledby": id, close: () => dialog.remove() }, head, ...content);
  dialog.addEventListener("cancel", (event) => {
    event.preventDefault();
    leave(dialog);
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** @param {string} title @param {string} text @param {string} verb @returns {Promise<boolean>} */
export function confirm(title, text, verb) {
  const cancel = h("button", { autofocus: true, click: () => dialog.close() }, "Cancel");
  const agree = h("button", { class: "danger", click: () => dialog.close("yes") }, verb);
  const id = uniqueId();
  const dialog = openDialog("modal", title, h("p", { id }, text), h("footer", {}, cancel, agree));
  dialog.setAttribute("role", "alertdialog");
  dialog.setAttribute("aria-describedby", id);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}
