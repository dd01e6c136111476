// All that is known of one step.

const FIRST_OUTPUTS = 100; // of one input. The list of its ancestry has them all

const pairs = (entries) =>
  entries.map(([term, ...said]) =>
    element("div", "", element("dt", "", term), ...said.map((text) => element("dd", "", text))),
  );

const nameOf = (step) => (step.place ? `${step.path} (${step.place})` : step.path);

function facts(step) {
  if (step.kind === "output") return [["On the command line", `--why ${step.number}`]];
  if (step.kind === "input") return [["Outcome", outcomeBadge(step)]];
  const found = [["Status", badge(step.status)]];
  if (!isCall(step)) return found;
  found.push(["Took", step.seconds === null ? "unknown" : duration(step.seconds)]);
  if (step.cached) found.push(["Answered", CACHED]);
  if (isPaid(step)) {
    const { tokensIn, tokensOut, cost } = addUp([step]);
    const cached = step.usage?.cached_tokens ? ` (${figure(step.usage.cached_tokens)} cached)` : "";
    found.push(["Tokens in", tokensIn + cached], ["Tokens out", tokensOut], ["Cost", cost]);
  }
  if (step.most) {
    const { input_tokens: read, output_tokens: written, cost: price } = step.most;
    const priced = price === null ? "" : `, ${dollars(price)}`;
    found.push(["Assumed at most", `${figure(read)} in, ${figure(written)} out${priced}`]);
  }
  if (step.model !== undefined) {
    found.push(["Model", step.model], ["History", counted(step.history, "exchange")]);
  }
  return [...found, ["Started", moment(step.started)]];
}

/** What came of an input. Each output has a button for its own ancestry. */
function outcome({ ending, outputs, status, filters }, titled, trace) {
  if (filters) return filters.flatMap((filter) => titled(filter, "Stopped by"));
  if (!ending && !outputs.length) return [element("p", "remark", "Nothing came out for this input.")];
  const isOwn = status === ending?.status;
  const reasons = isOwn ? ending.text : ending ? { "What stopped the run": ending.text.Message } : {};
  const more = outputs.length - FIRST_OUTPUTS;
  return [
    ...Object.entries(reasons).flatMap(([label, value]) => titled(value, label)),
    ...outputs.slice(0, FIRST_OUTPUTS).flatMap((output, place) => {
      const button = element("button", "trace", "Its ancestry alone");
      button.onclick = () => trace(output);
      return titled(output.text.Output, outputs.length > 1 ? `Output ${place + 1}` : "Output", button);
    }),
    ...(more > 0 ? [element("p", "remark", `The ancestry lists ${figure(more)} more.`)] : []),
  ];
}

/** `input` is the one that the step was for, with the address that opens it. */
function showDetail(step, query, trace, { input, href }) {
  const box = byId("detail");
  byId("detail-title").textContent = step ? nameOf(step) : "Detail";
  box.scrollTop = 0;
  if (!step) return box.replaceChildren(element("p", "hint", "Choose an input or a call."));
  const titled = (value, ...title) => [element("h3", "", ...title), ...passage(value, query)];
  const link = input && input !== step && Object.assign(element("a", "", nameOf(input)), { href });
  box.replaceChildren(
    element("dl", "facts", ...pairs([...(link ? [["For", link]] : []), ...facts(step)])),
    ...(step.kind === "input" ? outcome(step, titled, trace) : []),
    ...Object.entries(step.text).flatMap(([label, value]) => titled(value, label)),
  );
  const top = (part) => part?.getBoundingClientRect().top;
  const below = top(box.querySelector("mark")) - top(box);
  if (below > box.clientHeight - 40) box.scrollTop = below - box.clientHeight / 2;
  byId("detail-pane").scrollIntoView({ block: "nearest" });
}
