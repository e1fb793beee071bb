// The jobs that the service executes, and then the other names that runs have.

import { h, show } from "../parts/dom.js";
import { input } from "../parts/fields.js";
import { count } from "../parts/format.js";
import { pausedTag, pauseOf } from "../parts/pauses.js";
import { code, empty, heading, muted, none, stop, table, tag } from "../parts/widgets.js";
import { href } from "../shell/address.js";

const SECONDS = 10;

export function jobsPage(visit) {
  const filter = input({ type: "search", placeholder: "Filter jobs", "aria-label": "Filter jobs" });
  visit.bind("q", filter);
  const list = h("section", { class: "card", "aria-label": "Jobs" });
  let jobs, counts, pauses;

  function draw() {
    const sought = filter.value.trim().toLowerCase();
    const found = jobs.filter((it) =>
      `${it.name} ${it.description}`.toLowerCase().includes(sought),
    );
    const runs = (state) => (job) => {
      const number = counts.get(job.name)?.[state];
      const address = href("runs", null, { job: job.name, state });
      return number ? h("a", { class: `tally ${state}`, href: address }, count(number)) : none();
    };
    const columns = [
      ["Job", (job) => about(job, pauseOf(pauses, "job", job.name))],
      ["Queue", (job) => job.queue ?? none(), "wide fit"],
      ["Running", runs("running"), "wide fit right"],
      ["Succeeded", runs("succeeded"), "roomy fit right"],
      ["Failed", runs("failed"), "fit right"],
    ];
    if (found.length)
      show(
        list,
        table(columns, found, (job) => job.name),
      );
    else if (jobs.length) show(list, empty("No job matches this filter"));
    else show(list, empty("No jobs", ["Name a module of jobs with ", code("--jobs"), "."]));
  }

  filter.oninput = draw;
  visit.repeat(async () => {
    const [{ items }, stats, paused] = await Promise.all(
      ["v1/jobs", "v1/stats", "v1/pauses"].map((path) => visit.get(path)),
    );
    if (!jobs) visit.root.replaceChildren(heading("Jobs", null, filter), list);
    [counts, pauses] = [new Map(Object.entries(stats.jobs)), paused.items];
    const others = new Set(counts.keys()).difference(new Set(items.map((it) => it.name)));
    jobs = [...items, ...[...others].map((name) => ({ name, description: "" }))];
    draw();
    return SECONDS;
  });
}

export const traits = (job) => [
  job.kind !== "function" && tag(job.kind),
  job.exclusive && tag("exclusive", "One unfinished run at a time"),
  job.approval && tag("approval", "Someone else must approve each run"),
  !job.adhoc && tag("not ad hoc", "It cannot be submitted directly"),
];

export const NOT_EXECUTED = "Its runs are reported from elsewhere, or its code is not deployed here.";

const about = (job, pause) => [
  h(
    "div",
    { class: "tags" },
    stop(href("jobs", job.name), job.name),
    job.kind ? traits(job) : tag("elsewhere", NOT_EXECUTED),
    pausedTag(pause),
  ),
  muted(job.description.split("\n\n")[0]),
];
