// Every run-once key that was used, whether by the manifest or by a submit.

import { h, show } from "../parts/dom.js";
import { outcomeBadge, release, releasesOf, useOf } from "../parts/guards.js";
import { PAGE_ROWS, pagedList } from "../parts/paging.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";

const SECONDS = 3;
const TITLE = "Used run-once keys";

export function guardsCard(visit) {
  const list = pagedList(visit, "Find a whole key", "key", "keys");
  const rows = h("div", {});
  const releaseButton = (guard) =>
    h(
      "button",
      {
        class: "quiet",
        "aria-label": `Release ${guard.key}`,
        onclick: () => release(visit, guard.key, guard),
      },
      "Release",
    );
  const columns = [
    ["Key", (it) => [h("div", {}, ui.stop(href("runs", it.run_id), it.key)), ui.jobLink(it.job)]],
    [
      "Status",
      (it) => [
        h("div", { class: "tags" }, outcomeBadge(it), it.released && ui.tag("may run once more")),
        useOf(it),
        releasesOf(it),
      ],
    ],
    ["Actions", (it) => it.can_release && releaseButton(it), "fit right"],
  ];
  visit.repeat(async () => {
    const query = { key: list.sought(), cursor: list.cursor(), limit: PAGE_ROWS };
    const { items, next_cursor } = await visit.get("v1/guards", query);
    const none = query.key ? "This key has not been used" : "No run-once key has been used";
    show(
      rows,
      items.length ? ui.table(columns, items, (it) => it.key) : ui.empty(none),
      list.pager(next_cursor),
    );
    return SECONDS;
  });
  return h(
    "section",
    { class: "card stacked", "aria-label": TITLE },
    h("header", {}, h("h2", {}, TITLE), h("div", { class: "actions" }, list.filter)),
    rows,
  );
}
