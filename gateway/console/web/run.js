// The page on which a job is edited and run.

import { Problem, events, json, request } from "./api.js";
import { div, fill, h } from "./dom.js";
import { editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { culprit, parsed, withField } from "./locate.js";
import { follow } from "./progress.js";
import { result } from "./result.js";
import { address, button, card, heading, note, problem, select } from "./widgets.js";

/** A longer draft would not fit in the tab's storage. */
const SAVED_CHARACTERS = 1_000_000;

/** The last text that the console put in the editor, and what the user has made of it. */
let offered = Object.values(EXAMPLES)[0];
let draft = sessionStorage.getItem("draft") ?? offered;

/** The outcome stays while the user looks at other pages. */
const outcome = card(
  "",
  div("empty", note("Run the job to see its outputs, its graph and where its time went.")),
);

/** A trace has only a sketch of a job's wave, so those queued from here are remembered. */
export const queuedWaves = /** @type {Map<string, Wave | string | undefined>} */ (new Map());

const mayReplaceDraft = () =>
  draft.trim() === "" || draft === offered || confirm("Replace the job that you have edited?");

/** Opens this page with another job. @param {string} text */
export function edit(text) {
  if (!mayReplaceDraft()) return;
  draft = offered = text;
  location.hash = "#/run";
}

/** @typedef {ReturnType<typeof editor>} Editor */

/** @param {Editor} job @param {string} text What was sent. @param {unknown} error */
function showFailure(job, text, error) {
  const span =
    error instanceof Problem && text === job.text() ? culprit(text, error.fields) : undefined;
  job.mark(span);
  const line = text.slice(0, span?.start).split("\n").length;
  fill(outcome, problem(error, span && button(`Go to line ${line}`, () => job.select(span))));
}

/** @param {Editor} job @param {AbortSignal} signal */
async function run(job, signal) {
  const [body, started] = [job.text(), performance.now()];
  job.mark();
  outcome.ariaBusy = "true";
  try {
    const headers = { Accept: "text/event-stream" };
    const reply = await request("jobs", { method: "POST", body, headers, signal });
    const { ended, emitted } = await follow(events(reply), (view) => {
      outcome.ariaBusy = null;
      fill(outcome, view);
    });
    if (!ended) throw new Error("the service stopped before the job had ended");
    const elapsedNs = (performance.now() - started) * 1e6;
    fill(outcome, result(ended, { wave: parsed(body)?.wave, elapsedNs, emitted }));
  } catch (error) {
    if (signal.aborted) fill(outcome, div("empty", note("The job was cancelled.")));
    else showFailure(job, body, error);
  }
  outcome.ariaBusy = null;
  // In a narrow window it is below the editor.
  if (outcome.getBoundingClientRect().top > innerHeight / 2) outcome.scrollIntoView();
}

/** @param {Editor} job */
async function queue(job) {
  const body = job.text();
  try {
    const { id } = await json("jobs", {
      method: "POST",
      body,
      headers: { Prefer: "respond-async" },
    });
    queuedWaves.set(id, parsed(body)?.wave);
    location.hash = address("jobs", id);
  } catch (error) {
    showFailure(job, body, error);
  }
}

/** @type {Page} */
export async function runPage(_, left) {
  const devices = /** @type {Device[]} */ ((await json("devices")).devices);
  const example = select("Example", Object.keys(EXAMPLES), (name) => {
    job.set(mayReplaceDraft() ? (offered = EXAMPLES[name]) : draft);
  });
  example.prepend(h("option", { value: "", hidden: true }, "Examples"));
  const device = select("Device", ["auto", ...devices.map((it) => it.id)], (id) => {
    if (draft === offered) offered = withField(draft, "device", id);
    job.set(parsed(draft) ? withField(draft, "device", id) : draft);
  });
  const job = editor((text) => {
    draft = text;
    if (text.length <= SAVED_CHARACTERS) sessionStorage.setItem("draft", text);
    example.value = Object.keys(EXAMPLES).find((name) => EXAMPLES[name] === text) ?? "";
    device.value = parsed(text)?.device ?? "auto";
  });
  job.set(draft);

  let running = new AbortController();
  const cancel = button("Cancel", () => running.abort());
  cancel.disabled = true;
  const start = button(
    "Run",
    async () => {
      [running, cancel.disabled] = [new AbortController(), false];
      await run(job, AbortSignal.any([running.signal, left]));
      cancel.disabled = true;
    },
    "primary",
  );
  const shortcut = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    start.click();
  };
  addEventListener("keydown", shortcut, { signal: left });
  const actions = div(
    "tools",
    start,
    button("Queue", () => queue(job)),
    cancel,
  );
  return [
    heading("Run a job", note("Ctrl+Enter runs it. A queued job is kept under Jobs.")),
    div(
      "workbench",
      card("", div("heading", div("tools", example, device), actions), job.view),
      outcome,
    ),
  ];
}
