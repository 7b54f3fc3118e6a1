// The pages of async jobs.

import { at, events, request } from "./api.js";
import { div, fill } from "./dom.js";
import { duration, time } from "./format.js";
import { listPage } from "./paged.js";
import { follow } from "./progress.js";
import { result } from "./result.js";
import { queuedWaves } from "./run.js";
import { badge, button, card, danger, heading, link, note, problem } from "./widgets.js";

const list = () =>
  listPage(heading("Jobs", note("Queued jobs, the oldest first.")), {
    path: "jobs",
    field: "jobs",
    filter: "Id starts with",
    empty: "No job has been queued. One that is run at once is not kept.",
    columns: ["Job", "Status", "Submitted", "Took"],
    row: (/** @type {Job} */ job) => [
      link("jobs", job.id),
      badge(job.status),
      time(job.submitted_ms),
      job.ended_ms !== null && duration((job.ended_ms - job.submitted_ms) * 1e6),
    ],
  });

/** @param {string} id @param {AbortSignal} signal */
async function one(id, signal) {
  const path = at("jobs", id);
  const reply = await request(`${path}/events`, { signal });
  const body = card("", div("empty", note("The job has not ended yet.")));
  const cancel = button("Cancel", () => request(path, { method: "DELETE" }));
  const remove = danger("Delete", "Delete this job and its result?", async () => {
    await request(`${path}?forget=true`, { method: "DELETE" });
    location.hash = "#/jobs";
  });
  async function ending() {
    const { ended, emitted } = await follow(events(reply), (view) => fill(body, view));
    if (!ended) throw new Error("the service stopped answering: reload to follow the job again");
    if (ended.status !== "succeeded") return badge(ended.status);
    return result(ended, { wave: queuedWaves.get(id), emitted });
  }
  void ending()
    .catch(problem)
    .then((view) => (cancel.remove(), fill(body, view)));
  return [heading(`Job ${id}`, cancel, remove), body];
}

/** @type {Page} */
export const jobsPage = (id, signal) => (id ? one(id, signal) : list());
