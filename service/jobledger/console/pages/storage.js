// What the store holds, and for how long.

import { h, show } from "../parts/dom.js";
import { bytes, count, retention, words } from "../parts/format.js";
import * as ui from "../parts/widgets.js";
import { showFormatNotice } from "../shell/notice.js";
import { mayAll } from "../shell/session.js";
import { backfillCard, pruneCard } from "./storage-upkeep.js";

const SECONDS = 15;
const NAMES = { records: "guards and other records" };

export function storagePage(visit) {
  const upkeep = h(
    "div",
    { class: "halves", key: "upkeep" },
    pruneCard(visit),
    backfillCard(visit),
  );
  visit.repeat(async () => {
    const { storage, format } = await visit.get("v1/stats");
    showFormatNotice(format);
    const name = (it) =>
      h("span", { class: it.bytes === null ? "part" : "name" }, NAMES[it.kind] ?? words(it.kind));
    const columns = [
      ["Kind", name],
      ["Rows", (it) => count(it.rows), "fit right"],
      ["Size", (it) => it.bytes !== null && bytes(it.bytes), "fit right"],
      ["Share", (it) => it.bytes !== null && ui.meter(it.bytes, storage.bytes), "wide"],
      ["Oldest", (it) => ui.ago(it.oldest), "roomy fit"],
      ["Kept", (it) => retention(it.retention_days), "fit"],
      ["Setting", (it) => ui.muted(ui.code(it.setting)), "wide fit"],
    ];
    show(
      visit.root,
      ui.heading("Storage", [
        `${bytes(storage.bytes)} in all, measured `,
        ui.ago(storage.measured_at),
        ".",
      ]),
      h(
        "section",
        { class: "card", "aria-label": "Sizes" },
        ui.table(columns, storage.items, (it) => it.kind),
      ),
      mayAll("admin") && upkeep,
    );
    return SECONDS;
  });
}
