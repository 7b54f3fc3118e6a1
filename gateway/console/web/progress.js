// What a job says while it runs.

import { Problem } from "./api.js";
import { h } from "./dom.js";
import { pretty } from "./format.js";

const KEPT_CHARACTERS = 64 * 1024;

/**
 * Shows a job's events until it ends, and throws its problem if it fails.
 * @param {AsyncIterable<{name: string, data: any}>} events
 * @param {(view: Child) => void} show Called once, if there is something to see.
 * @returns {Promise<{ended?: Job, emitted: string}>}
 */
export async function follow(events, show) {
  const view = h("pre", { class: "text", tabindex: 0, role: "log" });
  let [lines, emitted, frame] = ["", "", 0];
  for await (const { name, data } of events) {
    if (name === "error") throw new Problem(data);
    if (name === "result" || name === "status") return { ended: data, emitted };
    if (!lines) show(view);
    const line = name === "log" ? data.text : `${name} ${pretty(data, 0)}\n`;
    lines = (lines + line).slice(-KEPT_CHARACTERS);
    if (name === "emit") emitted = `${emitted}${pretty(data, 0)}\n`.slice(-KEPT_CHARACTERS);
    frame ||= requestAnimationFrame(() => {
      [view.textContent, frame] = [lines, 0];
      view.scrollTop = view.scrollHeight;
    });
  }
  return { emitted };
}
