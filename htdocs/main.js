// Turns the classic page into the dashboard once the API has answered, and shows the view that the address names.
import { balancerView } from "./balancer.js";
import { closeDialogs } from "./dialogs.js";
import { h } from "./dom.js";
import { eventsView } from "./events.js";
import { overview } from "./overview.js";
import { balancersAt, currentRoute, linkTo, titleOf } from "./routes.js";
import { setTabIcon, shell } from "./shell.js";
import { refresh, store, subscribe } from "./store.js";
import { startTheme } from "./theme.js";

/** @param {string} name @returns {View} */
function missing(name) {
  const heading = h("h1", { tabindex: -1 }, `There is no balancer named ${name} here`);
  const back = h("a", { href: "#balancers" }, "See all balancers");
  return { title: "Not found", element: h("div", { class: "view" }, heading, back), update() {} };
}

/** @param {Balancer[]} namesakes @param {string} search @returns {View} */
function choice(namesakes, search) {
  const heading = h("h1", { tabindex: -1 }, `Which ${namesakes[0].name} do you mean?`);
  const links = namesakes.map((each) => h("p", {}, h("a", { href: linkTo(each, search) }, titleOf(each))));
  return { title: "Which balancer?", element: h("div", { class: "view" }, heading, ...links), update() {} };
}

/** @param {URLSearchParams} route */
function viewAt(route) {
  const name = route.get("balancer");
  const search = route.get("search") ?? "";
  const meant = balancersAt(route);
  if (meant.length) return meant.length > 1 ? choice(meant, search) : balancerView(meant[0], search);
  if (name !== null) return missing(name);
  return route.has("events") ? eventsView(search) : overview(search);
}

function start() {
  const frame = shell(startTheme(render));
  /** @type {View} */
  let view;
  /** What the view was built from. @type {unknown[]} */
  let basis = [];

  function render() {
    const route = currentRoute();
    const wanted = [String(balancersAt(route).map(({ key }) => key)), store.fields];
    if (wanted.some((each, index) => each !== basis[index])) {
      basis = wanted;
      closeDialogs();
      view?.destroy?.();
      view = viewAt(route);
      frame.main.replaceChildren(view.element);
    }
    view.update();
    frame.update(view, route.has("events"));
  }

  subscribe(render);
  render();
  addEventListener("hashchange", () => {
    basis = [];
    render();
    frame.main.querySelector("h1")?.focus();
    scrollTo(0, 0);
  });
  addEventListener("keydown", (event) => {
    const typing = event.target instanceof Element && event.target.closest("input[type=text], .search, dialog");
    const box = frame.main.querySelector(".search:not([hidden]) input");
    if (event.key === "/" && !event.ctrlKey && !event.metaKey && !typing && box instanceof HTMLElement) {
      event.preventDefault();
      box.focus();
    }
  });
}

/** The classic page's own links and forms would lead back to the dashboard. */
function stayClassic() {
  for (const link of document.querySelectorAll("a")) if (link.search) link.search += "&classic";
  for (const form of document.forms) form.setAttribute("action", `${form.getAttribute("action")}?classic`);
  document.body.className = "classic";
  document.body.append(h("p", {}, h("a", { href: "?" }, "Open the dashboard")));
}

// Without an icon the browser would ask for /favicon.ico, and that request would go to a member.
setTabIcon(false);

// A refusal of the classic form is on the page as served, and must stay in sight.
if (new URLSearchParams(location.search).has("classic") || document.querySelector("[role=alert]")) {
  stayClassic();
} else {
  const stop = subscribe(() => {
    document.body.className = "classic";
    if (!store.updated) return;
    stop();
    start();
  });
  refresh();
}
