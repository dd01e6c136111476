// One set of steps is lit, and one step is chosen. Every view shows both.

const { steps, stretches, scripted } = JSON.parse(byId("story").textContent);
const ofKind = (kind) => steps.filter((step) => step.kind === kind);
const calls = steps.filter(isCall);
let query = Query.NONE; // that the listed calls match

const inputList = new InputList(gatherInputs(steps), trace);
const stepList = new StepList(byId("steps"), 48, (step) => stepCells(step, query), choose);
const graph = new Graph(calls, lightCallsBy);
const timeline = new Timeline(
  [...grouped(calls, (call) => call.name)].map(([name, own]) => lane(name, own)),
  stretches,
  choose,
);

function lane(name, own) {
  const sum = addUp(own);
  const cost = sum.calls ? ` · ${sum.cost === "unknown" ? "cost unknown" : sum.cost}` : "";
  const count = sum.calls || sum.cached ? sum.calls : own.length;
  const note = element("span", "", count ? counted(count, "call") + cost : CACHED);
  const label = element("button", "lane", element("b", "", name), note);
  label.onclick = () => lightCallsBy(name, own);
  return { calls: own, label };
}

/** The inputs, the calls as they started, and last the outputs and endings.
 * An input's ancestry is that of its outcome, with every other call that was made for it. */
function ancestry(step) {
  const ends = step.kind !== "input" ? [step] : [...step.outputs];
  if (step.ending && step.ending.input === step.input) ends.push(step.ending);
  const found = new Set([step, ...(step.calls ?? []), ...ends]);
  for (const each of found) for (const parent of each.parents) found.add(steps[parent]);
  const inputs = [...found].filter((each) => each.kind === "input");
  return [
    ...inputs.sort((a, b) => b.input - a.input),
    ...calls.filter((call) => found.has(call)),
    ...ends,
  ];
}

/** With null, nothing is lit and every call is listed. */
function light(subject, lit, { matching = Query.NONE, keepPlace = false } = {}) {
  query = matching;
  const listed = lit ?? calls;
  const sum = addUp(listed);
  const count = listed.filter(isCall).length - sum.cached;
  byId("subject").textContent = subject;
  byId("subtotal").textContent = [
    ...(count || !sum.cached ? [count ? counted(count, "call") : "No calls"] : []),
    ...(sum.cached ? [`${figure(sum.cached)} ${CACHED}`] : []),
    ...(sum.calls ? [`tokens ${sum.tokensIn} in, ${sum.tokensOut} out`, `cost ${sum.cost}`] : []),
  ].join(" · ");
  byId("clear").hidden = !lit;
  stepList.show(listed, { keepPlace });
  inputList.mark(null);
  timeline.light(lit);
  graph.light(lit);
  choose(null);
}

function choose(step) {
  for (const view of [stepList, timeline, graph]) view.mark(step);
  showDetail(step, (output) => {
    trace(output);
    byId("steps").focus({ preventScroll: true });
  });
}

/** Light an ancestry, and open its list at the input. */
function trace(step) {
  const subject = step.kind === "ending" ? "this ending" : step.path;
  light(`Ancestry of ${subject}`, ancestry(step));
  inputList.mark(steps[step.input] ?? step);
  choose(step);
  stepList.box.scrollTop = 0;
}

function lightCallsBy(name, own) {
  lightCalls(`Calls by ${name}`, own);
}

function lightCalls(subject, own) {
  light(subject, own);
  byId("steps-pane").scrollIntoView({ block: "nearest" });
}

/** The focus stays. If what had it has gone, the list or pane that held that gets it. */
function showAll() {
  const focused = document.activeElement;
  const heir = byId(byId("detail").contains(focused) ? "detail" : "steps");
  byId("search").value = "";
  light("Calls", null, { keepPlace: true });
  inputList.reset();
  if (!focused.isConnected || focused.hidden) heir.focus({ preventScroll: true });
}

function search({ target }) {
  const matching = new Query(target.value);
  if (matching.isEmpty) light("Calls", null);
  else light("Calls that match", calls.filter((call) => matching.finds(call)), { matching });
  inputList.search(matching);
}

function showState() {
  const endings = [...grouped(ofKind("ending"), (step) => step.status)];
  const states = endings.map(([status, own]) => {
    const inputs = own.filter((step) => step.path.startsWith("end of input")).length;
    if (status === "bad input") return badge(status);
    return badge(status, inputs ? `${counted(inputs, "input")} ${status}` : status);
  });
  byId("state").append(
    ...(states.length ? states : [badge("done", "finished")]),
    calls.length ? moment(calls[0].started) : "",
    scripted ? " · scripted, so nothing was spent" : "",
  );
}

function showTotals() {
  const sum = addUp(calls);
  const active = stretches.reduce((total, { start, end }) => total + (end - start), 0);
  const pauses = stretches.length > 1 ? [`and ${counted(stretches.length - 1, "pause")}`] : [];
  const others = [[sum.cached, CACHED], [calls.length - sum.calls - sum.cached, "other"]]
    .filter(([count]) => count)
    .map(([count, kind]) => `and ${figure(count)} ${kind}`);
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
    key.onclick = () => lightCalls(`Calls: ${status}`, own);
    byId("legend").append(key);
  }
}

byId("search").oninput = search;
byId("clear").onclick = showAll;
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) showAll();
});
showState();
showTotals();
showAgents(calls, lightCallsBy);
light("Calls", null);
