// Saves a run's log as a file. It reads the log anew, since the page may hold only a part of it.

import { h } from "../parts/dom.js";
import { plural } from "../parts/format.js";
import { call, runPath } from "../shell/api.js";

export async function downloadLog(runId) {
  const read = (query) => call("GET", runPath(runId, "/logs"), { query });
  // The end is fixed first, since a talkative job would keep this going.
  const last = (await read({ tail: 0 })).next_after;
  const parts = [];
  let [after, page] = [0, null];
  do {
    page = await read({ after });
    const gap = Math.max(page.dropped, (page.items[0]?.seq ?? 0) - 1) - after;
    if (gap > 0) parts.push(`[${plural(gap, "line")} dropped: the log keeps only its newest]\n`);
    parts.push(page.items.map((it) => `${it.time} ${it.level} ${it.logger}: ${it.message}\n`).join(""));
    after = page.next_after;
  } while (page.items.length && after < last);
  if (!page.finished) parts.push("[The run had not finished when this was saved]\n");
  const link = h("a", { href: URL.createObjectURL(new Blob(parts)), download: `${runId}.log` });
  link.click();
  URL.revokeObjectURL(link.href);
}
