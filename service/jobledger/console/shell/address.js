// Addresses are `#/section/id?query`. The server never sees them, so any prefix works.

import { isLate, offer } from "./late.js";

export function here() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [, section, id] = path.match(/^([^/]*)\/?(.*)$/);
  return { section: section || "overview", id: decoded(id), query: new URLSearchParams(search) };
}

export function href(section, id = null, query = {}) {
  return `#/${section}${id === null ? "" : `/${encodeURIComponent(id)}`}${search(query)}`;
}

/** Opens a page. After a late answer it only offers to, since the reader has moved on. */
export function go(address) {
  if (isLate()) offer(address);
  else location.hash = address;
}

/** Changes the address, and stays on the page that is shown. */
export function rewrite(address, push) {
  if (address === location.hash) return;
  history[push ? "pushState" : "replaceState"](history.state, "", address);
}

/** Leaves out blank values, and repeats the name for each item of a list. */
export function search(query) {
  const pairs = Object.entries(query)
    .flatMap(([name, value]) => [value].flat().map((item) => [name, item]))
    .filter(([, item]) => (item ?? "") !== "");
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

function decoded(id) {
  try {
    return decodeURIComponent(id) || undefined;
  } catch {
    return id;
  }
}
