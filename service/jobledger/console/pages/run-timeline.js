// What happened to a run, and who caused it.

import { plain } from "../parts/ansi.js";
import { h } from "../parts/dom.js";
import { count, day, duration, fineClock, moment, secondsBetween } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { body, card, muted } from "../parts/widgets.js";

export function timelineCard({ items, next_cursor }) {
  const entries = items.map((it, n) => entry(it, items[n - 1]));
  return card(
    "Timeline",
    items.length
      ? h("ol", { class: "timeline", tabindex: 0 }, entries)
      : body(muted("No entry is kept.")),
    next_cursor && body(muted("Later entries are not shown.")),
  );
}

function entry({ time, type, state, attempt, by, detail, dropped_before }, before) {
  // An entry that changes no state, such as a request to cancel, is named by its detail.
  const isRemark = detail && type === before?.type && attempt === before.attempt;
  const [, name, rest] = isRemark
    ? detail.match(/^(.*?)(?:: (.*))?$/s)
    : [null, type.replace(/^run\./, ""), detail];
  const gap = before ? ` +${duration(secondsBetween(before.time, time))}` : "";
  const about = [attempt > 1 && `attempt ${attempt}`, by, rest].filter(Boolean).join(" · ");
  const dropped = `${count(dropped_before)} entries before this one were dropped`;
  return [
    (!before || day(before.time) !== day(time)) && h("li", { class: "day" }, day(time)),
    h(
      "li",
      { class: !isRemark && state },
      icon(!isRemark && state),
      h("strong", {}, name),
      h("time", { datetime: time, title: moment(time) + gap }, fineClock(time)),
      about && h("p", {}, plain(about)),
      dropped_before > 0 && h("p", {}, dropped),
    ),
  ];
}
