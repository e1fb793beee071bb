// A run's log, followed by long poll, which can carry a token and gets through a buffering proxy.

import { h, show } from "../parts/dom.js";
import { input } from "../parts/fields.js";
import { fineClock, moment, plural } from "../parts/format.js";
import { runPath } from "../shell/api.js";

const WAIT_SECONDS = 20;
// Lets a talkative job's lines gather, instead of fetching them one by one.
const REST_SECONDS = 0.2;
// A reported run may get lines after its end.
const FINISHED_SECONDS = 15;
const MOST_LINES = 10_000;

export function followLog(visit) {
  const lines = h("div", { class: "lines", role: "log", "aria-live": "off", tabindex: 0 });
  const status = h("span", { class: "muted" });
  const notice = h("p", { class: "notice" });
  const filter = input({
    type: "search",
    placeholder: "Filter lines",
    "aria-label": "Filter lines",
  });
  // Only what the store still holds, so the view is bounded as the log is.
  let held = [];
  let page = { next_after: 0, dropped: 0, finished: false };

  function draw() {
    const sought = filter.value.toLowerCase();
    for (const { node, text } of held) node.hidden = !text.toLowerCase().includes(sought);
    const matches = held.filter(({ node }) => !node.hidden).length;
    const total = plural(held.length, "line");
    show(status, sought ? `${matches} of ${total}` : total);
    status.className = page.finished ? "muted" : "muted pulse";
    lines.dataset.empty = page.finished
      ? "This run logged nothing."
      : "Waiting for the first line…";
    const unseen = held.length ? held[0].seq - 1 - page.dropped : 0;
    show(
      notice,
      page.dropped > 0 &&
        `${plural(page.dropped, "earlier line")} dropped: the log keeps only its newest. `,
      unseen > 0 && `${plural(unseen, "more line")} can be read with "jobledger logs".`,
    );
  }

  function append(items) {
    const following = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 24;
    for (const item of items) {
      held.push(line(item, held.at(-1)));
      lines.append(held.at(-1).node);
    }
    const gone = Math.max(page.dropped, page.next_after - MOST_LINES);
    for (const { seq, node } of held) if (seq <= gone) node.remove();
    held = held.filter(({ seq }) => seq > gone);
    draw();
    if (following) lines.scrollTop = lines.scrollHeight;
  }

  function download() {
    const file = new Blob(held.map(({ time, text }) => `${time} ${text}\n`));
    const link = h("a", { href: URL.createObjectURL(file), download: `${visit.id}.log` });
    link.click();
    URL.revokeObjectURL(link.href);
  }

  let wait = 0;
  visit.repeat(async () => {
    const before = page;
    page = await visit.get(runPath(visit.id, "/logs"), { after: before.next_after, wait });
    append(page.items);
    if (wait && page.finished && !before.finished) visit.refresh();
    wait = WAIT_SECONDS;
    return page.finished ? FINISHED_SECONDS : REST_SECONDS;
  });
  filter.oninput = draw;
  return h(
    "section",
    { class: "card log", "aria-label": "Log" },
    h(
      "header",
      {},
      h("h2", {}, "Log"),
      status,
      h("div", { class: "actions" }, filter, h("button", { onclick: download }, "Download")),
    ),
    notice,
    lines,
  );
}

function line({ seq, time, level, logger, message, attempt }, before) {
  const node = h(
    "div",
    { "data-level": level, "data-attempt": before && before.attempt !== attempt && attempt },
    h("time", { datetime: time, title: `Line ${seq}, ${moment(time)}` }, fineClock(time)),
    h("span", { class: "level", title: logger }, level),
    h("span", { class: "message" }, message),
  );
  return { seq, time, attempt, node, text: `${level} ${logger}: ${message}` };
}
