// A run's log, followed by long poll, which can carry a token and gets through a buffering proxy.
// Its end is shown first, and earlier lines are then put before it.

import { coloured, plain } from "../parts/ansi.js";
import { attempt } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { input } from "../parts/fields.js";
import { count, day, fineClock, moment, plural } from "../parts/format.js";
import { runPath } from "../shell/api.js";
import { downloadLog } from "./run-log-file.js";

const WAIT_SECONDS = 20;
// Lets a talkative job's lines gather, instead of fetching them one by one.
const REST_SECONDS = 0.2;
// A reported run may get lines after its end.
const FINISHED_SECONDS = 15;
const PAGE_LINES = 1000;
const MOST_LINES = 10_000;

export function followLog(visit) {
  const path = runPath(visit.id, "/logs");
  const lines = h("div", {
    class: "lines",
    role: "log",
    "aria-label": "Lines",
    "aria-live": "off",
    tabindex: 0,
  });
  const status = h("span", { class: "muted" });
  const notice = h("p", { class: "notice" });
  const outcome = h("div", {});
  const toEnd = h("button", { class: "to-end", hidden: true, onclick: follow }, "Go to the end");
  const filter = visit.bind(
    "log",
    input({ type: "search", placeholder: "Filter lines", "aria-label": "Filter lines" }),
  );
  // Only what the store still holds, so the view is bounded as the log is.
  let held = [];
  let page = null;
  // Lines up to this number are yet to be read, or out of reach.
  let unread = 0;
  let following = true;
  // The line that is shown among its neighbours when the filter is cleared.
  let match = null;

  const floor = () => Math.max(page.dropped, page.next_after - MOST_LINES);

  function draw() {
    if (!page) return;
    const sought = filter.value.toLowerCase();
    let [matches, before] = [0, null];
    for (const it of held) {
      const isHidden = !it.text.includes(sought);
      if (it.node.hidden !== isHidden) it.node.hidden = isHidden;
      if (isHidden) continue;
      markChange(it, before);
      [matches, before] = [matches + 1, it];
    }
    const total = plural(held.length, "line");
    const isLoading = unread > floor();
    show(status, sought ? `${count(matches)} of ${total}` : total, isLoading && " so far…");
    status.className = page.finished ? "muted" : "muted pulse";
    const none = page.finished ? "This run logged nothing." : "Waiting for the first line…";
    lines.dataset.empty = matches ? "" : held.length ? "No line matches." : isLoading ? "…" : none;
    const unseen = floor() - page.dropped;
    show(
      notice,
      page.dropped > 0 &&
        `${plural(page.dropped, "earlier line")} dropped: the log keeps only its newest. `,
      unseen > 0 && `Download has ${plural(unseen, "more line")} than this page shows.`,
    );
    if (following) follow();
  }

  function follow() {
    following = true;
    lines.scrollTop = lines.scrollHeight;
    toEnd.hidden = true;
  }

  lines.onscroll = () => {
    following = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 24;
    toEnd.hidden = following;
  };

  filter.oninput = () => {
    lines.querySelector(".match")?.classList.remove("match");
    following ||= Boolean(filter.value);
    draw();
    if (filter.value) {
      match = held.findLast(({ node }) => !node.hidden)?.node;
    } else if (match?.isConnected) {
      match.classList.add("match");
      lines.scrollTop = match.offsetTop - lines.clientHeight / 2;
      lines.onscroll();
    }
  };

  lines.onclick = ({ target }) => {
    if (!filter.value || target === lines || !getSelection().isCollapsed) return;
    match = target.closest(".lines > div");
    filter.value = "";
    filter.dispatchEvent(new Event("input"));
  };

  async function readNewer() {
    const before = page;
    const query = before ? { after: before.next_after, wait: WAIT_SECONDS } : { tail: PAGE_LINES };
    page = await visit.get(path, query);
    if (!before) unread = (page.items[0]?.seq ?? 1) - 1;
    const added = page.items.map(line);
    lines.append(...added.map(({ node }) => node));
    held.push(...added);
    for (const { seq, node } of held) if (seq <= floor()) node.remove();
    held = held.filter(({ seq }) => seq > floor());
    draw();
    if (!before) visit.repeat(readEarlier);
    else if (page.finished && !before.finished) visit.refresh();
    return page.finished ? FINISHED_SECONDS : REST_SECONDS;
  }

  async function readEarlier() {
    if (unread <= floor()) return null;
    const after = Math.max(floor(), unread - PAGE_LINES);
    const items = [];
    // A page of very long lines may be short.
    for (let at = after; at < unread; ) {
      const part = await visit.get(path, { after: at, limit: unread - at });
      items.push(...part.items.filter(({ seq }) => seq <= unread));
      at = part.items.length ? part.next_after : unread;
    }
    const added = items.map(line);
    const fromEnd = lines.scrollHeight - lines.scrollTop;
    lines.prepend(...added.map(({ node }) => node));
    [held, unread] = [[...added, ...held], after];
    draw();
    if (!following) lines.scrollTop = lines.scrollHeight - fromEnd;
    return 0;
  }

  visit.repeat(readNewer);
  const save = ({ currentTarget }) => attempt(currentTarget, outcome, () => downloadLog(visit.id));
  return h(
    "section",
    { class: "card log", "aria-label": "Log" },
    h(
      "header",
      {},
      h("h2", {}, "Log"),
      status,
      h("div", { class: "actions" }, filter, h("button", { onclick: save }, "Download")),
    ),
    outcome,
    notice,
    lines,
    toEnd,
  );
}

export function line({ seq, time, level, logger, message, attempt }) {
  const node = h(
    "div",
    { "data-level": level },
    h("time", { datetime: time, title: `Line ${seq}, ${moment(time)}` }, fineClock(time)),
    h("span", { class: "level", title: logger }, level),
    h("span", { class: "message" }, coloured(message)),
  );
  return { seq, day: day(time), attempt, node, text: `${level} ${plain(message)}`.toLowerCase() };
}

/** Heads a line with its date and its attempt, where they differ from those of the line above. */
function markChange({ node, day, attempt }, before) {
  const isNewAttempt = attempt !== (before?.attempt ?? 1) && attempt > 0;
  const mark = [day !== before?.day && day, isNewAttempt && `attempt ${attempt}`].filter(Boolean);
  if (!mark.length) delete node.dataset.mark;
  else if (node.dataset.mark !== mark.join(" · ")) node.dataset.mark = mark.join(" · ");
}
