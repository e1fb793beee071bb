// Gives each entry of the browser's history its own page, and shows that page again on Back.
//
// Pages are kept in memory only, so nothing typed reaches the browser's storage. An entry holds just
// a key to its page, and how far it was scrolled.

import { here } from "./address.js";
import { forgetUnanswered } from "./api.js";
import { moveOn } from "./late.js";
import { carryFocus, placeIn, scrollWhenLoaded } from "./place.js";
import { Visit } from "./visit.js";

const PAGES_KEPT = 20;
const SCROLL_REST_MS = 200;

// By key, with the most recently shown last.
const kept = new Map();
let shown = null;

/** Shows the present entry's page. If none is kept, `build` makes it of a new `Visit`. */
export function showEntry(build) {
  const key = history.state?.key ?? crypto.getRandomValues(new Uint32Array(2)).join("-");
  if (shown?.key === key) return shown.visit.follow(here().query);
  const before = leave();
  history.replaceState({ ...history.state, key }, "");
  const old = kept.get(key);
  shown = old ?? { key, visit: new Visit(here()) };
  const { visit } = shown;
  kept.delete(key);
  kept.set(key, shown);
  if (kept.size > PAGES_KEPT) kept.delete(kept.keys().next().value);
  visit.enter();
  if (old) {
    visit.follow(here().query);
    old.place.restore();
    return;
  }
  build(visit);
  scrollWhenLoaded(visit.root, history.state.scroll ?? 0);
  const isSamePage = before?.visit.section === visit.section && before.visit.id === visit.id;
  if (before?.key) carryFocus(isSamePage && before.place.focused, visit.root);
}

/** Shows a page that belongs to no entry, such as the sign-in. The entry's own page is kept. */
export function showInstead(build) {
  leave();
  shown = { visit: new Visit(here()) };
  shown.visit.enter();
  build(shown.visit);
}

export const forgetPages = () => kept.clear();

export function watchHistory(navigate) {
  history.scrollRestoration = "manual";
  addEventListener("hashchange", navigate);
  addEventListener("popstate", () => {
    // A link to the address that is shown, or a jump between two entries with the same address.
    const { section, id, query } = here();
    const { visit, key } = shown;
    if (visit.section !== section || visit.id !== id || String(visit.query) !== String(query)) return;
    if (!history.state && !visit.refused) history.replaceState({ key }, "");
    navigate();
  });
  document.addEventListener("visibilitychange", () => shown.visit.wake());
  let timer;
  addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const { key } = shown;
      if (key && key === history.state?.key) history.replaceState({ key, scroll: scrollY }, "");
    }, SCROLL_REST_MS);
  });
}

function leave() {
  if (!shown) return null;
  shown.visit.leave();
  shown.place = placeIn(shown.visit.root);
  if (shown.visit.refused) kept.delete(shown.key);
  // To sign in again is not to move on: a second try must still give the same run.
  if (shown.key && shown.key !== history.state?.key) forgetUnanswered();
  moveOn();
  return shown;
}
