// The console, as its users work it.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { OPERATOR, SERVICE, call, scenario } from "./browser.mjs";

const { WAVEGATE_TEST_PROBE: PROBE = "" } = process.env;
const MARKUP = '<img src="x"><b>bold</b>';

/** @param {string} op @param {string[]} inputs @param {string} output */
const node = (op, inputs, output) => ({ op, in: inputs, out: [output] });

/** @param {object} x */
const identity = (x, name = "y") => ({
  explain: true,
  inputs: { x },
  wave: { nodes: [node("Identity", ["x"], name)], outputs: [name] },
});

/** @param {import("./browser.mjs").User} user */
const pixels = (user) =>
  user.page
    .locator("canvas")
    .evaluate((/** @type {HTMLCanvasElement} */ canvas) => [
      ...(canvas.getContext("2d")?.getImageData(0, 0, 2, 1).data ?? []),
    ]);

scenario("a token lasts until it is given up or revoked", async (user) => {
  await user.page.reload();
  assert.deepEqual(await user.texts("nav a"), [
    "Run",
    "Jobs",
    "Tensors",
    "Waves",
    "Modules",
    "Usage",
  ]);
  await user.click("button", "Sign out");
  await user.signIn("wg_wrong");
  await user.see("unauthorized");
  assert.equal(await user.page.evaluate(() => sessionStorage.length + localStorage.length), 0);
  await user.signIn(user.token);
  await user.editor.fill("a draft");
  const { token } = await call(OPERATOR, "POST", `admin/tenants/${user.name}/token`);
  await user.click("link", "Usage");
  await user.page.getByLabel("Token").waitFor();
  assert.match((await user.texts(".problem"))[0], /token/);
  await user.signIn(token);
  await user.visit("Run");
  assert.equal(await user.editor.inputValue(), "a draft");
});

scenario("each example runs, and opens in the view that suits it", async (user) => {
  const views = [];
  for (const name of await user.texts('[aria-label="Example"] option:not([hidden])')) {
    await user.page.getByLabel("Example").selectOption(name);
    await user.run();
    views.push((await user.texts('.tensor [aria-selected="true"]'))[0]);
  }
  assert.deepEqual(views, ["Picture", "Table", "Plot", "Picture"]);
  await user.page.getByLabel("Device").selectOption("cpu:0");
  assert.equal(JSON.parse(await user.editor.inputValue()).device, "cpu:0");
});

scenario("an error marks its place", async (user) => {
  const job = JSON.stringify(identity({ dtype: "u8", data: [1, 22] }), null, 1);
  const cases = [
    [job.replace("22", "300"), "300"],
    [job.replace("Identity", "Identify"), '"Identify"'],
    [job.replace('"x": {', '"a/~b": {').replace("u8", "u9"), '"u9"'],
    ['{\n "wave": "ééé", oops}', "oops"],
  ];
  for (const [text, culprit] of cases) {
    await user.run(text);
    assert.equal((await user.texts("mark")).join(""), culprit);
    const start = text.indexOf(culprit);
    await user.click("button", `Go to line ${text.slice(0, start).split("\n").length}`);
    const selected = (/** @type {HTMLTextAreaElement} */ area) => area.selectionStart;
    assert.equal(await user.editor.evaluate(selected), start);
  }
});

scenario("values are shown as they are", async (user) => {
  const exact = JSON.stringify(identity({ dtype: "u64", data: [1, 77] })).replace(
    "77",
    "18446744073709551615",
  );
  await user.run(exact);
  assert.deepEqual(await user.texts(".grid td"), ["1", "18446744073709551615"]);
  await user.run(identity({ dtype: "f32", data: [0, "NaN", 10] }));
  assert.deepEqual(await user.texts(".grid td"), ["0", "NaN", "10"]);
  await user.click("tab", "Plot");
  const path = await user.page.locator("path.series-0").getAttribute("d");
  assert.equal(path, "M0.0 300.0V300.0M1000.0 0.0V0.0");
  const data = Array.from({ length: 12 }, (_, at) => 10 * at);
  const pictures = [
    { tensor: { dtype: "u8", shape: [2, 2, 3], data }, first: [0, 10, 20, 255, 30, 40, 50, 255] },
    { tensor: { dtype: "u8", shape: [3, 2, 2], data }, first: [0, 40, 80, 255, 10, 50, 90, 255] },
    {
      tensor: { dtype: "u32", shape: [2, 2], data: Array(4).fill(0xff030201) },
      first: [1, 2, 3, 255, 1, 2, 3, 255],
    },
  ];
  for (const { tensor, first } of pictures) {
    await user.run(identity(tensor));
    await user.click("tab", "Picture");
    assert.deepEqual(await pixels(user), first);
  }
});

scenario("a total that no double holds is shown", async (user) => {
  const { status: _, ...usage } = await call(user.token, "GET", "usage");
  const body = JSON.stringify(usage).replace('"device_ns":0', '"device_ns":36000000000000001');
  await user.page.route("**/v1/usage", (route) => route.fulfill({ body }));
  await user.visit("Usage");
  assert.match((await user.texts("main"))[0], /Device time10,000 h/);
});

scenario("the graph and the timeline show the job's trace", async (user) => {
  await user.editor.fill(
    JSON.stringify({ ...identity({ dtype: "f32", data: [1] }), candidate: "shared-runtime" }),
  );
  await user.page.keyboard.press("Control+Enter");
  await user.page.getByRole("tab", { name: "Outputs" }).press("ArrowRight");
  assert.deepEqual(await user.texts(".span > :has(.badge)"), ["shared-runtime chosen"]);
  for (const key of ["Home", "ArrowDown"]) await user.page.getByRole("application").press(key);
  assert.deepEqual(await user.texts(".chosen .title, .chosen .subtitle"), ["Identity", "y"]);

  const saving = user.page.waitForEvent("download");
  await user.click("button", "Save JSON");
  const [trace] = JSON.parse(await readFile(await (await saving).path(), "utf8")).trace.waves;
  await user.click("tab", "Timeline");
  const names = await user.texts('[aria-label="Host stages"] .span > :first-child');
  assert.deepEqual(names.toSorted(), Object.keys(trace.host_ns).toSorted());
  assert.deepEqual(await user.texts(".span.inner > :first-child"), [
    "lane-reserve",
    "device-runtime-submit",
    "completion-arm",
  ]);
  const hostNs = names.slice(0, 4).reduce((sum, name) => sum + trace.host_ns[name], 0);
  const shown = await user.texts('[aria-label="Side by side"] .span > :last-child');
  for (const [at, ns] of [hostNs, trace.device_ns].entries()) {
    const [figure, unit] = shown[at].replace(",", "").split(" ");
    assert.ok(
      Math.abs(Number(figure) * 1000 ** ["ns", "µs", "ms", "s"].indexOf(unit) - ns) <= ns / 100,
      shown[at],
    );
  }
});

scenario("each node shows its candidate, and the nodes that share its kernel", async (user) => {
  const x = { dtype: "f32", shape: [64, 64], data: Array(4096).fill(1) };
  const nodes = [
    node("Shape", ["x"], "shape"),
    node("Exp", ["x"], "e"),
    node("Neg", ["e"], "n"),
    node("Sort", ["n"], "sorted"),
    node("Reshape", ["sorted", "shape"], "y"),
  ];
  const wave = { nodes, outputs: ["y"] };
  await user.run({ wave, inputs: { x }, explain: true, candidate: "vectorized-native-cpu" });
  await user.click("tab", "Graph");
  const worked = await user.texts('g[data-candidate="vectorized-native-cpu"] .title');
  assert.deepEqual(worked.slice(0, 3), ["Exp", "Neg", "Sort"]);
  await user.page.getByLabel("Find in the graph").fill("Exp");
  assert.deepEqual(await user.texts(".fused .title"), ["Exp", "Neg"]);
  await user.page.getByLabel("Find in the graph").fill("Shape shape");
  await user.see("No kernel was needed");
  await user.page.getByLabel("Constants and shapes").uncheck();
  assert.deepEqual(await user.texts(".node .title"), ["Exp", "Neg", "Sort", "Reshape"]);
});

scenario("a million elements and a thousand nodes are drawn", async (user) => {
  const scalar = (/** @type {number} */ data) => ({ dtype: "i32", data });
  await user.run({
    inputs: {
      a: scalar(0),
      b: scalar(1e6),
      c: scalar(1),
      shape: { dtype: "i64", data: [1000, 1000] },
    },
    wave: {
      nodes: [node("Range", ["a", "b", "c"], "r"), node("Reshape", ["r", "shape"], "y")],
      outputs: ["y"],
    },
  });
  assert.deepEqual((await pixels(user)).slice(0, 4), [13, 17, 48, 255]);
  await user.click("tab", "Table");
  await user.page.getByLabel("rows").fill("999");
  await user.page.getByLabel("columns").fill("998");
  assert.deepEqual(await user.texts(".grid tbody td"), ["999998", "999999"]);

  const nodes = Array.from({ length: 1000 }, (_, at) => node("Neg", [`v${at}`], `v${at + 1}`));
  await user.run({
    inputs: { v0: scalar(1) },
    wave: { nodes: nodes.toReversed(), outputs: ["v1000"] },
  });
  await user.click("tab", "Graph");
  await user.page.getByLabel("Find in the graph").fill("v777");
  await user.page.getByRole("application").press("ArrowDown");
  assert.deepEqual(await user.texts(".chosen text"), ["Neg", "v778"]);
  assert.equal(await user.page.locator(".graph .node").count(), 1000);
});

scenario("a tenant's text stays text", async (user) => {
  const isPlain = async () => assert.equal(await user.page.locator("main :is(img, b)").count(), 0);
  await user.run(identity({ dtype: "f32", data: [1] }, MARKUP));
  assert.deepEqual(await user.texts("summary strong"), [MARKUP]);
  await user.click("tab", "Graph");
  await isPlain();
  await user.run({ [MARKUP]: 1 });
  assert.match((await user.texts(".problem"))[0], /<b>bold<\/b>/);
  await isPlain();
});

scenario("stored things are listed, uploaded, used and deleted", async (user) => {
  for (let at = 10; at < 37; at++)
    await call(user.token, "PUT", `tensors/a/${at}`, { dtype: "i8", data: [at] });
  await user.visit("Tensors");
  assert.equal((await user.texts("tbody a")).length, 25);
  await user.click("button", "Next");
  await user.see("Page 2");
  assert.deepEqual(await user.texts("tbody a"), ["a/35", "a/36"]);
  await user.click("link", "a/36");
  assert.deepEqual(await user.texts(".grid td"), ["36"]);
  await user.click("button", "Delete");
  await user.see("Page 1");
  assert.equal((await call(user.token, "GET", "tensors/a/36")).status, 404);

  await user.visit("Waves");
  const wave = {
    inputs: { x: { dtype: "f32", shape: ["n", 2] } },
    nodes: [node("Exp", ["x"], "y")],
    outputs: ["y"],
  };
  const file = {
    name: "grow.json",
    mimeType: "text/plain",
    buffer: Buffer.from(JSON.stringify(wave)),
  };
  await user.page.getByLabel("File").setInputFiles(file);
  await user.click("button", "Upload");
  await user.click("link", "grow");
  await user.click("button", "Use in a job");
  await user.click("button", "Queue");
  assert.deepEqual(await user.texts(".grid tbody td"), ["1", "1"]);
  await user.click("tab", "Graph");
  assert.deepEqual(await user.texts(".graph .node :is(.title, .subtitle)"), ["Exp", "y"]);
  await user.visit("Jobs");
  assert.deepEqual(await user.texts("tbody .badge"), ["succeeded"]);
  await user.visit("Usage");
  assert.equal((await user.texts("dd"))[0], "1");
});

scenario(
  "a guest's log and result are shown, and it can be cancelled",
  async (user) => {
    await user.visit("Modules");
    await user.page.getByLabel("File").setInputFiles(PROBE);
    await user.click("button", "Upload");
    await user.click("link", "probe");
    await user.click("button", "Use in a job");
    await user.run({ module: "probe", args: { do: "echo", value: MARKUP } });
    assert.deepEqual(await user.texts(".text"), [JSON.stringify(MARKUP)]);
    await user.run({
      module: "probe",
      args: { do: "negate", values: [1, 2], times: 2 },
      explain: true,
    });
    await user.click("tab", "Graph");
    await user.page.getByLabel("Wave", { exact: true }).selectOption({ index: 1 });
    assert.deepEqual(await user.texts("g[data-candidate] .title"), ["Neg"]);
    await user.editor.fill(JSON.stringify({ module: "probe", args: { do: "log", lines: 2 } }));
    await user.click("button", "Queue");
    await user.click("tab", "Log");
    assert.deepEqual(await user.texts(".text"), ["line 0\nline 1\n"]);
    await user.visit("Run");
    await user.editor.fill(JSON.stringify({ module: "probe", args: { do: "loop" } }));
    await user.click("button", "Queue");
    await user.see("has not ended");
    await user.click("button", "Cancel");
    assert.deepEqual(await user.texts(".badge"), ["cancelled"]);
  },
  !PROBE,
);

scenario("the operator manages a tenant", async (user) => {
  const name = `${user.name}-new`;
  await user.click("button", "Sign out");
  await user.signIn(OPERATOR);
  await user.visit("Devices");
  await user.see("cpu:0");
  await user.visit("Tenants");
  await user.page.getByLabel("Name", { exact: true }).fill(name);
  await user.click("button", "Create");
  const [token] = await user.texts(".secret code");
  await user.page.getByLabel("Name starts with").fill(name);
  await user.click("link", name);
  await user.page.getByLabel("concurrent_jobs").fill("3");
  await user.click("button", "Save");
  await user.see("Saved.");
  assert.equal((await call(token, "GET", "usage")).quota.concurrent_jobs, 3);

  await user.page.getByLabel("Label").fill(MARKUP);
  await user.page.getByLabel("read", { exact: true }).uncheck();
  await user.click("button", "Issue a token");
  const [scoped] = await user.texts(".secret code");
  assert.equal((await call(scoped, "GET", "usage")).status, 403);
  await user.page.getByRole("row", { name: MARKUP }).getByRole("button").click();
  await user.settle();
  assert.equal((await call(scoped, "GET", "usage")).status, 401);
  for (const [action, status] of Object.entries({ Suspend: 403, Resume: 200, Delete: 401 })) {
    await user.click("button", action);
    await user.settle();
    assert.equal((await call(token, "GET", "usage")).status, status);
  }
  await user.visit("Audit");
  await user.see("create-tenant");
});

scenario("every page fits a phone, and follows its theme", async (user) => {
  const { page } = user;
  await page.setViewportSize({ width: 360, height: 740 });
  await user.click("button", "Sign out");
  await user.signIn(OPERATOR);
  const fits = async (/** @type {string} */ what) =>
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, what);
  await user.run();
  for (const tab of ["Table", "Plot", "Graph", "Timeline"])
    await user.click("tab", tab).then(() => fits(tab));
  for (const name of await user.texts("nav a")) await user.visit(name).then(() => fits(name));
  await page.goto(`${SERVICE}/#/tenants/${user.name}`);
  await user.see("Tokens").then(() => fits("a tenant"));
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
});
