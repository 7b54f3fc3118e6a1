// What a job that succeeded did.

import { at, json } from "./api.js";
import { choices } from "./choices.js";
import { div, fill, h } from "./dom.js";
import { bytes, count, duration, pretty, type } from "./format.js";
import { graph } from "./graph.js";
import { tensorView } from "./tensor.js";
import { timeline } from "./timeline.js";
import { badge, button, download, facts, link, note, select, tabs, text } from "./widgets.js";

/** Outputs after these start folded. */
const OPEN_OUTPUTS = 4;

/** The next result opens on the tab that the user last chose. */
let lastTab = "";

/** @param {[string, Tensor]} output @param {number} index */
function output([name, tensor], index) {
  const summary = h(
    "summary",
    {},
    h("strong", { class: "name" }, name),
    h("code", {}, type(tensor)),
  );
  const view = h("details", { class: "output", open: index < OPEN_OUTPUTS }, summary);
  const body = () =>
    tensor.ref ? note("Saved as ", link("tensors", tensor.ref)) : tensorView(tensor);
  view.addEventListener("toggle", () => view.append(div("", body())), { once: true });
  return view;
}

/** A guest can run many waves. @param {Trace[]} traces @param {(trace: Trace) => Child} view */
function eachTrace(traces, view) {
  if (!traces.length) return note('Add "explain": true to a job to see how its waves ran.');
  const shown = div("stack", view(traces[0]));
  const names = traces.map(
    (it, index) => `Wave ${index + 1}: ${duration(it.device_ns)} on ${it.device}`,
  );
  const choose = (/** @type {string} */ name) => fill(shown, view(traces[names.indexOf(name)]));
  return [traces.length > 1 && select("Wave", names, choose), shown];
}

/** @param {Wave | string} wave @returns {Promise<Wave>} */
const resolved = async (wave) => (typeof wave === "string" ? json(at("waves", wave)) : wave);

/** @param {string[]} names */
const undeclared = (names) => Object.fromEntries(names.map((name) => [name, {}]));

/** @param {Trace} trace @param {Trace[]} traces @returns {Wave | undefined} */
function sketched({ graph: sketch }, traces) {
  if (typeof sketch === "number") return sketched(traces[sketch], traces);
  if (!sketch) return;
  return { ...sketch, inputs: undeclared(sketch.inputs), constants: undeclared(sketch.constants) };
}

/** A wave that is at hand has more to show than the trace's graph. */
async function graphs(
  /** @type {Trace[]} */ traces,
  /** @type {Wave | string | undefined} */ wave,
) {
  const known = wave === undefined ? undefined : await resolved(wave).catch(() => undefined);
  const view = (/** @type {Trace} */ trace) => {
    const shown = known ?? sketched(trace, traces);
    return [shown && graph(shown, trace.kernels), choices(trace)];
  };
  return [eachTrace(traces, view), !traces.length && known && graph(known)];
}

/** @param {Job} job @param {{wave?: Wave | string, elapsedNs?: number, emitted?: string}} known */
export function result(job, { wave, elapsedNs, emitted = "" }) {
  const [outputs, traces] = [Object.entries(job.outputs ?? {}), job.trace?.waves ?? []];
  const { log = "", usage } = job;
  /** @type {[string, Child][]} */
  const figures = [
    ["Device time", duration(usage?.device_ns ?? 0)],
    ["Guest time", duration(usage?.guest_ns ?? 0)],
  ];
  if (elapsedNs) figures.push(["Round trip", duration(elapsedNs)]);
  if (traces.length > 1) figures.push(["Waves", count(traces.length)]);
  if (traces.length === 1) {
    figures.push(["Reserved", bytes(traces[0].reserved_bytes)], ["Device", traces[0].device]);
  }
  const save = button("Save JSON", () => download(`${job.id}.json`, new Blob([pretty(job, 0)])));
  const panels = {
    Outputs: outputs.length > 0 && (() => outputs.map(output)),
    Result: job.result !== undefined && (() => text(pretty(job.result))),
    Emitted: emitted !== "" && (() => text(emitted)),
    Log: log !== "" && (() => text(log)),
    Graph: () => graphs(traces, wave),
    Timeline: () => eachTrace(traces, timeline),
  };
  return [
    div("heading", h("span", { role: "status" }, badge(job.status)), save),
    facts(figures),
    tabs(panels, lastTab, (name) => (lastTab = name)),
  ];
}
