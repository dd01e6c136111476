// One set of steps is lit, and one step is chosen. Every view shows both.

const { steps, stretches, scripted } = JSON.parse(byId("story").textContent);
const ofKind = (...kinds) => steps.filter((step) => kinds.includes(step.kind));
const calls = steps.filter((step) => step.started !== undefined);

const outputList = new StepList(byId("outputs"), chooseOutput);
const stepList = new StepList(byId("steps"), choose);
const graph = new Graph(calls, lightCallsBy);
const timeline = new Timeline(
  [...grouped(calls, (call) => call.name)].map(([name, own]) => lane(name, own)),
  stretches,
  choose,
);

function lane(name, own) {
  const sum = addUp(own);
  const cost = sum.calls ? ` · ${sum.cost === "unknown" ? "cost unknown" : sum.cost}` : "";
  const note = element("span", "", counted(own.length, "call") + cost);
  const label = element("button", "lane", element("b", "", name), note);
  label.onclick = () => lightCallsBy(name, own);
  return { calls: own, label };
}

/** What `step` descends from: the inputs, then the calls as they started, and last itself. */
function ancestry(step) {
  const found = new Set(step.parents);
  for (const place of found) for (const parent of steps[place].parents) found.add(parent);
  const sorted = [...found].sort((a, b) => a - b).map((place) => steps[place]);
  const inputs = sorted.filter((each) => each.kind === "input");
  return [...inputs, ...sorted.filter((each) => each.started !== undefined), step];
}

/** With null, nothing is lit and every call is listed. */
function light(subject, lit, { searching = false } = {}) {
  const listed = lit ?? calls;
  const sum = addUp(listed);
  const spent = ` · tokens ${sum.tokensIn} in, ${sum.tokensOut} out · cost ${sum.cost}`;
  const count = listed.filter((step) => step.started !== undefined).length;
  byId("subject").textContent = subject;
  byId("subtotal").textContent = counted(count, "call") + (sum.calls ? spent : "");
  if (!searching) byId("search").value = "";
  byId("search").hidden = Boolean(lit) && !searching;
  byId("clear").hidden = !byId("search").hidden;
  stepList.show(listed);
  outputList.mark(null);
  timeline.light(lit);
  graph.light(lit);
  choose(null);
}

function choose(step) {
  for (const view of [stepList, timeline, graph]) view.mark(step);
  showDetail(step);
}

function chooseOutput(step) {
  light(`Ancestry of ${step.kind === "output" ? step.path : "this ending"}`, ancestry(step));
  outputList.mark(step);
  choose(step);
}

function lightCallsBy(name, own) {
  light(`Calls by ${name}`, own);
}

function showAll() {
  light("Calls", null);
}

function search({ target }) {
  const wanted = target.value.toLowerCase();
  if (!wanted) return showAll();
  const has = (text) => text.toLowerCase().includes(wanted);
  const matches = (call) => [call.path, call.status, ...Object.values(call.text)].some(has);
  light("Matches", calls.filter(matches), { searching: true });
}

function showTotals() {
  const sum = addUp(calls);
  const endings = [...grouped(ofKind("ending"), (step) => step.status)];
  const states = endings.map(([status, own]) => {
    const inputs = own.filter((step) => step.path.startsWith("input")).length;
    return badge(status, inputs ? `${counted(inputs, "input")} ${status}` : status);
  });
  byId("state").append(
    ...(states.length ? states : [badge("done", "finished")]),
    calls.length ? moment(calls[0].started) : "",
    scripted ? " · scripted, so nothing was spent" : "",
  );
  const active = stretches.reduce((total, { start, end }) => total + (end - start), 0);
  const pauses = stretches.length > 1 ? [`and ${counted(stretches.length - 1, "pause")}`] : [];
  const others = calls.length > sum.calls ? [`and ${figure(calls.length - sum.calls)} other`] : [];
  const totals = [
    ["Inputs", figure(ofKind("input").length)],
    ["Outputs", figure(ofKind("output").length)],
    ["Model calls", figure(sum.calls), ...others],
    ["Tokens in", sum.tokensIn],
    ["Tokens out", sum.tokensOut],
    ["Cost", sum.cost, ...(sum.unpriced ? [`unknown for ${counted(sum.unpriced, "call")}`] : [])],
    ["Time", duration(active), ...pauses],
  ];
  byId("totals").append(...pairs(totals));
  for (const [status, own] of grouped(calls, (call) => call.status)) {
    const key = element("button", `key ${tone(status)}`, `${figure(own.length)} ${status}`);
    key.onclick = () => light(`Calls: ${status}`, own);
    byId("legend").append(key);
  }
}

byId("search").oninput = search;
byId("clear").onclick = () => {
  showAll();
  byId("steps").focus();
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape") showAll();
});
showTotals();
// Endings come first, so that none is lost among thousands of outputs.
outputList.show([...ofKind("ending"), ...ofKind("output")]);
showAll();
