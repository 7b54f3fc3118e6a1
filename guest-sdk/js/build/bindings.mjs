// Loaded into componentize-js before it runs, to mend the bindings that version 0.23 writes. With
// them as they are, each call to the host is slower than the one before.

import { readFileSync, realpathSync } from "node:fs";
import { pathToFileURL } from "node:url";

delete process.env.NODE_OPTIONS;
const tool = pathToFileURL(realpathSync(process.argv[1]));
const { version } = JSON.parse(readFileSync(new URL("../package.json", tool), "utf8"));

// Arguments are copied into memory that is never freed, and the engine searches a list of it all.
const LENDING = `
const $lent = [];
function $lend(old, oldSize, alignment, size) {
  return ($lent[$lent.length] = $realloc(old, oldSize, alignment, size));
}
function $reclaim() {
  while ($lent.length) $dealloc($lent.pop());
}
`;

/** @param {string} bindings */
function mend(bindings) {
  const mended = bindings
    .replace(/\$realloc(?=\(0|, \$memory)/g, "$$lend")
    .replace(/^ *(ret = )?\$import_[\w$]+\(.*\);$/gm, "$& if ($$lent.length) $$reclaim();")
    // The registry never fires while a guest runs, and its upkeep grows with the handles made.
    .replace(/^ *finalizationRegistry_import[\w$]+\.(un)?register\(.*\);$/gm, "")
    // These cost an interpreter more than the calls that they surround.
    .replace(/toUint32\((arg\d)\)/g, "$1 >>> 0")
    .replace(/^ *_debugLog\('[^']*', \{[^}]*\}\);$/gm, "");
  return LENDING + mended;
}

if (version.startsWith("0.23.")) {
  const { splicer } = await import(new URL("../lib/spidermonkey-embedding-splicer.js", tool).href);
  const { spliceBindings } = splicer;
  splicer.spliceBindings = (...given) => {
    const spliced = spliceBindings(...given);
    return { ...spliced, jsBindings: mend(spliced.jsBindings) };
  };
}
