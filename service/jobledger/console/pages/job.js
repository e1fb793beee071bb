// One job: a form to run it, its policy, its trend and its latest runs.

import { h, show } from "../parts/dom.js";
import { count, duration, retention } from "../parts/format.js";
import { pauseButton, pauseNote, pauseOf } from "../parts/pauses.js";
import { runTable } from "../parts/run-table.js";
import { body, card, empty, facts, heading, muted } from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { Problem } from "../shell/api.js";
import { jobForm } from "./job-form.js";
import { jobTrend } from "./job-trend.js";
import { NOT_EXECUTED, traits } from "./jobs.js";

const ROWS = 10;
const SECONDS = 3;

export function jobPage(visit) {
  visit.title = visit.id;
  visit.load(async () => {
    const name = visit.id;
    const job = (await visit.get("v1/jobs")).items.find((it) => it.name === name);
    if (!job && !(await visit.collect("v1/runs", { job: name, limit: 1 })).items.length) {
      const detail = `This service has no job "${name}", and no run of that name.`;
      throw new Problem({ status: 404, detail });
    }
    const [latest, action, note] = [h("div", {}), h("div", {}), h("div", {})];
    visit.root.replaceChildren(
      job ? heading([name, traits(job)], job.description, action) : heading(name, NOT_EXECUTED),
      ...(job ? [note, h("div", { class: "columns" }, launcher(job), policy(job))] : []),
      jobTrend(visit, name),
      latest,
    );
    visit.repeat(async () => {
      const { items } = await visit.collect("v1/runs", { job: name, limit: ROWS });
      const pause = pauseOf((await visit.get("v1/pauses")).items, "job", name);
      show(action, job?.can_pause && pauseButton(visit, "job", name, pause));
      show(note, pause && card("Paused", body(pauseNote(pause))));
      const all = h("a", { class: "button", href: href("runs", null, { job: name }) }, "All its runs");
      const rows = [runTable(items), h("footer", { class: "actions" }, all)];
      show(latest, card("Latest runs", items.length ? rows : empty("No run of it is on record")));
      return SECONDS;
    });
  });
}

function launcher(job) {
  if (job.can_run) return card("New run", jobForm(job));
  const manifest = h("a", { href: href("manifest") }, "manifest");
  const why = job.adhoc
    ? 'Running it takes a token with the scope "run" on this job.'
    : ["Only the ", manifest, ", a schedule or an automation can run this job."];
  const names = Object.keys(job.params_schema.properties ?? {});
  return card("New run", body(h("p", {}, muted(why)), facts([["Parameters", names.join(", ")]])));
}

function policy(job) {
  const causes = [...job.retry_on, "Retry", job.retry_lost && "a lost worker"].filter(Boolean);
  const limit = (seconds) => (seconds ? duration(seconds) : "none");
  return card(
    "Policy",
    body(
      facts([
        ["Queue", job.queue],
        ["Priority", job.priority],
        ["At a time", job.max_running && `up to ${count(job.max_running)}`],
        ["Starts", job.max_rate && `up to ${job.max_rate}`],
        ["Limited by", job.limit_by.join(", ")],
        ["Soft limit", limit(job.soft_time_limit)],
        ["Hard limit", limit(job.hard_time_limit)],
        ["Retries", job.max_retries ? `up to ${job.max_retries}` : "none"],
        ["Retried on", job.max_retries && causes.join(", ")],
        ["Back-off", job.retry_backoff && `doubles from ${duration(job.retry_backoff)}`],
        ["Runs kept", retention(job.retention_days)],
        ["Log lines", `the newest ${count(job.max_log_lines)}`],
      ]),
    ),
  );
}
