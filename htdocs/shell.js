// What surrounds every view: navigation, the state of the connection, and the browser's tab.
import { MANAGER, now } from "./api.js";
import { notices } from "./dialogs.js";
import { h, setText } from "./dom.js";
import * as format from "./format.js";
import { isTrouble, verdict } from "./health.js";
import { icon } from "./icons.js";
import { store } from "./store.js";
import { badge } from "./widgets.js";

const tabIcon = h("link", { rel: "icon", type: "image/svg+xml" });

/** @param {boolean} alarmed */
export function setTabIcon(alarmed) {
  const { href } = new URL(alarmed ? "icon-alert.svg" : "icon.svg", import.meta.url);
  if (tabIcon.href !== href) tabIcon.href = href;
  if (!tabIcon.isConnected) document.head.append(tabIcon);
}

/** @param {string} version httpd's description of itself. */
function footer(version) {
  return h(
    "footer",
    { class: "foot" },
    h("span", { class: "grow" }, version),
    h("a", { href: "?classic" }, "Classic page"),
    h("a", { href: new URL("metrics", MANAGER).href }, "Metrics"),
    h("a", { href: new URL("api/v1/balancers", MANAGER).href }, "JSON"),
  );
}

/** Takes the place of the classic page. @param {() => void} switchTheme */
export function shell(switchTheme) {
  const version = document.querySelector("dt")?.textContent.replace("Server Version: ", "") ?? "";
  const main = h("main");
  const links = [h("a", { href: "#balancers" }, "Balancers"), h("a", { href: "#events" }, "Events")];
  const readOnly = h("span", { class: "badge idle" }, icon("lock"), "Read-only");
  const connection = badge();
  const why = h("span", { role: "alert" });
  const age = h("span");
  const banner = h("p", { class: "banner" }, icon("warning"), h("span", {}, why, " ", age));
  const bar = h(
    "div",
    { class: "bar" },
    h("span", { class: "brand" }, h("span", { class: "logo" }, icon("logo")), h("b", {}, "Ballast")),
    h("nav", { class: "grow", "aria-label": "Views" }, ...links),
    h("span", { class: "host" }, location.host),
    readOnly,
    h("span", { class: "connection" }, connection.element),
    h("button", { class: "quiet", "aria-label": "Switch between light and dark", click: switchTheme }, icon("theme")),
  );
  document.body.className = "dashboard";
  document.body.replaceChildren(h("header", { class: "top" }, bar, banner), main, footer(version), notices);

  /** @param {View} view @param {boolean} atEvents */
  function update(view, atEvents) {
    const { stale, updated } = store;
    links.forEach((link, index) => link.setAttribute("aria-current", String(index === Number(atEvents))));
    readOnly.hidden = !store.fields.readonly;
    connection.update(
      stale ? { label: "Stale", tone: "warn", icon: "warning" } : { label: "Live", tone: "good", icon: "up" },
    );
    document.body.classList.toggle("stale", Boolean(stale));
    banner.hidden = !stale;
    setText(why, stale && `${stale} These figures are stale.`);
    setText(age, `They are from ${format.clock(updated)}, ${format.span(now() - updated)} ago. Still trying.`);

    const troubled = [...store.balancers.values()].filter((balancer) => isTrouble(verdict(balancer))).length;
    const prefix = stale ? "(stale) " : troubled ? `(${troubled} in trouble) ` : "";
    document.title = `${prefix}${view.title} · ${location.host} · Ballast`;
    // The other icon could not be fetched from a server that is away.
    if (!stale) setTabIcon(troubled > 0);
  }
  return { main, update };
}
