// Addresses within the dashboard. They live in the fragment, so the server sees only its own.
import { store } from "./store.js";

/** @param {string} name */
const named = (name) => [...store.balancers.values()].filter((each) => each.name.toLowerCase() === name.toLowerCase());

/** Its name, with its virtual host if another has that name too. @param {{name: string, vhost: string}} balancer */
export const titleOf = ({ name, vhost }) => (named(name).length > 1 ? `${name} of ${vhost}` : name);

/** @param {{name: string, vhost: string}} balancer @param {string} [search] Fills the members' search box. */
export function linkTo({ name, vhost }, search) {
  const route = new URLSearchParams({ balancer: name });
  if (named(name).length > 1) route.set("vhost", vhost);
  if (search) route.set("search", search);
  return `#${route}`;
}

/** A bookmark of the classic page names its balancer and member in the query. */
export function currentRoute() {
  const classic = new URLSearchParams(location.search);
  const balancer = classic.get("b");
  if (!balancer || location.hash) return new URLSearchParams(location.hash.slice(1));
  const vhost = classic.get("vhost");
  return new URLSearchParams({ balancer, ...(vhost && { vhost }), search: classic.get("w") ?? "" });
}

/** @param {string} search */
export function rememberSearch(search) {
  const route = currentRoute();
  route.set("search", search);
  history.replaceState(null, "", `#${route}`);
}

/** The balancers that the address could mean. @param {URLSearchParams} route */
export function balancersAt(route) {
  const vhost = route.get("vhost");
  return named(route.get("balancer") ?? "").filter((balancer) => vhost === null || balancer.vhost === vhost);
}
