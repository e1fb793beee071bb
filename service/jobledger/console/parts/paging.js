// Filters and pages a long list. The address holds both, so Back and a shared link keep them.

import { h } from "./dom.js";
import { input } from "./fields.js";

export const PAGE_ROWS = 50;

/** `filterName` and `pageName` are the list's two names in the address. */
export function pagedList(visit, label, filterName = "q", pageName = "page") {
  const sought = () => visit.query.get(filterName) ?? "";
  const cursor = () => visit.query.get(pageName);
  // A cursor leads only forward, so the way back is remembered.
  const before = new Map();
  const filter = input({ type: "search", placeholder: label, "aria-label": label });
  filter.value = sought();
  filter.oninput = () => visit.amend({ [filterName]: filter.value.trim(), [pageName]: null });

  function turn(text, to, hint) {
    const onclick = ({ target }) => {
      if (hint === "next") before.set(to, cursor());
      target.closest(".card").scrollIntoView();
      visit.amend({ [pageName]: to }, { push: true });
    };
    return h("button", { key: hint, onclick }, text);
  }

  return {
    filter,
    sought,
    cursor,
    /** The buttons under the list. Call it whenever the list is drawn. */
    pager(next) {
      // Back may have changed the address under the field.
      if (filter.value.trim() !== sought()) filter.value = sought();
      const back = before.has(cursor()) ? "Previous" : "First page";
      const buttons = [
        cursor() && turn(back, before.get(cursor()) ?? null, "back"),
        next && turn("Next", next, "next"),
      ].filter(Boolean);
      return buttons.length > 0 && h("footer", { class: "actions", key: "pager" }, buttons);
    },
    /** The page to show of a list that the API gives whole. `text` is what the filter searches. */
    pageOf(all, text) {
      const found = all.filter((it) => text(it).toLowerCase().includes(sought().toLowerCase()));
      const asked = Number(cursor());
      const first = asked > 0 && asked < found.length ? asked : 0;
      const end = first + PAGE_ROWS;
      return { items: found.slice(first, end), next_cursor: end < found.length ? `${end}` : null };
    },
  };
}

/** The seconds between two readings of a list for which the service reads `count` records. */
export const secondsFor = (count) => Math.max(3, count / 500);
