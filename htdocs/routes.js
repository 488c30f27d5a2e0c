// Addresses within the dashboard. They live in the fragment, so the server sees only its own.
import { store } from "./store.js";

/** @param {{name: string, vhost: string}} balancer @param {string} [search] Fills the members' search box. */
export function linkTo({ name, vhost }, search) {
  const route = new URLSearchParams({ balancer: name });
  const namesakes = [...store.balancers.values()].filter((other) => other.name === name);
  if (namesakes.length > 1) route.set("vhost", vhost);
  if (search) route.set("search", search);
  return `#${route}`;
}

/** A bookmark of the classic page names its balancer and member in the query. */
export function currentRoute() {
  const classic = new URLSearchParams(location.search);
  const balancer = classic.get("b");
  if (balancer && !location.hash) return new URLSearchParams({ balancer, search: classic.get("w") ?? "" });
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {URLSearchParams} route */
export function balancerAt(route) {
  const name = route.get("balancer")?.toLowerCase();
  const vhost = route.get("vhost");
  return [...store.balancers.values()].find(
    (balancer) => balancer.name.toLowerCase() === name && (vhost === null || balancer.vhost === vhost),
  );
}
