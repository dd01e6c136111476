// The `view` says what is searched for, listed, lit and chosen. Every pane shows it, and the
// page's address holds it, so that Back and a reload bring it back.

const { steps, stretches, scripted } = JSON.parse(byId("story").textContent);
const ofKind = (kind) => steps.filter((step) => step.kind === kind);
const calls = steps.filter(isCall);
const groups = new Map(); // of calls that can be lit, each with its subject

// `step` is an index. `lit` is a key of `groups`, or the index of the step whose ancestry is lit.
const ALL = { search: "", outcome: "", lit: "", step: "" };
let view = {};
let query = Query.NONE;
let lastMove = null;

const indexOf = (step) => String(steps.indexOf(step));
const stepAt = (index) => (steps[index]?.text ? steps[index] : null);
const address = (view) => `#${new URLSearchParams(Object.entries(view).filter(([, it]) => it))}`;

const strays = calls.filter((call) => !steps[call.input]);
const inputList = new InputList(gatherInputs(steps), strays, open, (outcome) => go({ outcome }));
const stepList = new StepList(byId("steps"), 48, (step) => stepCells(step, query), choose);
const graph = new Graph(calls, lister);
const byName = grouped(calls, (call) => call.name);
const timeline = new Timeline([...byName].map(([name, own]) => lane(name, own)), stretches, choose);

/** Name a group of calls, and return the function that lights and lists it. */
function lister(key, subject, own) {
  groups.set(key, [subject, own]);
  return () => {
    go({ lit: key, step: "" });
    byId("steps-pane").scrollIntoView({ block: "nearest" });
  };
}

function callsBy(name) {
  return lister(`agent ${name}`, `Calls by ${name}`, byName.get(name));
}

function lane(name, own) {
  const sum = addUp(own);
  const cost = sum.calls ? ` · ${sum.cost === "unknown" ? "cost unknown" : sum.cost}` : "";
  const count = sum.calls || sum.cached ? sum.calls : own.length;
  const note = element("span", "", count ? counted(count, "call") + cost : CACHED);
  const label = element("button", "lane", element("b", "", name), note);
  label.onclick = callsBy(name);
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

/** The subject and the steps to light. With no steps, every call is listed. */
function whatIsLit() {
  const root = stepAt(view.lit);
  if (root && !isCall(root)) {
    return [`Ancestry of ${root.kind === "ending" ? "this ending" : root.path}`, ancestry(root)];
  }
  if (groups.has(view.lit)) return groups.get(view.lit);
  if (query.isEmpty) return ["Calls", null];
  return ["Calls that match", calls.filter((call) => query.finds(call))];
}

function light(subject, lit) {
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
  stepList.show(listed, { keepPlace: !lit });
  timeline.light(lit);
  graph.light(lit);
}

/** Draw what differs from the last view, so that the other panes keep their places. */
function show(next) {
  const differs = Object.fromEntries(Object.keys(ALL).map((key) => [key, next[key] !== view[key]]));
  view = next;
  if (differs.search) query = new Query(view.search);
  if (byId("search").value !== view.search) byId("search").value = view.search;
  if (differs.search || differs.outcome) inputList.show(query, view.outcome);
  if (differs.search || differs.lit) light(...whatIsLit());
  const [root, step] = [view.lit, view.step].map(stepAt);
  inputList.mark(steps[(root ?? step)?.input] ?? root ?? step);
  if (differs.outcome && !(differs.search || differs.lit || differs.step)) return;
  for (const pane of [stepList, timeline, graph]) pane.mark(step);
  if (differs.lit && step === root && root) stepList.box.scrollTop = 0; // its input is first
  const index = String(step?.input);
  const link = { input: steps[index], href: address({ ...view, lit: index, step: index }) };
  showDetail(step, query, trace, link);
}

/** A run of one `move`, such as typing, makes one entry in the browser's history. */
function go(change, move = null) {
  const before = address(view);
  show({ ...view, ...change });
  if (address(view) === before) return;
  history[move && move === lastMove ? "replaceState" : "pushState"](null, "", address(view));
  lastMove = move;
}

/** If what had the focus has gone, the list or pane that held that gets it. */
function keepingFocus(change) {
  const focused = document.activeElement;
  const heir = byId(byId("detail").contains(focused) ? "detail" : "steps");
  change();
  if (!focused.isConnected || focused.hidden) heir.focus({ preventScroll: true });
}

function showAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  lastMove = null;
  show(Object.fromEntries(Object.keys(ALL).map((key) => [key, given.get(key) ?? ""])));
}

function choose(step, isPassing) {
  go({ step: indexOf(step) }, isPassing && "calls");
}

/** Light the ancestry of a row of the inputs, and choose the step where the search has matched. */
function open(step, isPassing) {
  const chosen = matchingCall(step, query) ?? step;
  go({ lit: indexOf(step), step: indexOf(chosen) }, isPassing && "inputs");
}

function trace(output) {
  go({ lit: indexOf(output), step: indexOf(output) });
  byId("steps").focus({ preventScroll: true });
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
    key.onclick = lister(`status ${status}`, `Calls: ${status}`, own);
    byId("legend").append(key);
  }
}

const showAll = () => keepingFocus(() => go(ALL));
byId("search").oninput = ({ target }) => go({ search: target.value, lit: "", step: "" }, "typing");
byId("search").onkeydown = ({ key, isComposing }) => {
  if (key !== "Enter" || isComposing || !inputList.listed.length) return;
  open(inputList.listed[0]);
  byId("inputs").focus({ preventScroll: true });
};
byId("clear").onclick = showAll;
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) showAll();
});
addEventListener("popstate", () => keepingFocus(showAddress));
showState();
showTotals();
showAgents(calls, callsBy);
showAddress();
