// All that is known of one step.

const FIRST_PART = 20_000; // characters

const pairs = (entries) =>
  entries.map(([term, ...said]) =>
    element("div", "", element("dt", "", term), ...said.map((text) => element("dd", "", text))),
  );

function facts(step) {
  if (!step.status) return [];
  const found = [["Status", badge(step.status)]];
  if (step.started === undefined) return found;
  found.push(["Took", step.seconds === null ? "unknown" : duration(step.seconds)]);
  if (step.model !== undefined) {
    const { tokensIn, tokensOut, cost } = addUp([step]);
    const cached = step.usage?.cached_tokens ? ` (${figure(step.usage.cached_tokens)} cached)` : "";
    found.push(["Tokens in", tokensIn + cached], ["Tokens out", tokensOut], ["Cost", cost]);
    if (step.most) {
      const { input_tokens: read, output_tokens: written, cost: price } = step.most;
      const priced = price === null ? "" : `, ${dollars(price)}`;
      found.push(["Assumed at most", `${figure(read)} in, ${figure(written)} out${priced}`]);
    }
    found.push(["Model", step.model], ["History", counted(step.history, "exchange")]);
  }
  return [...found, ["Started", moment(step.started)]];
}

/** A browser takes seconds to lay out megabytes, so the rest of a long text waits to be asked for. */
function passage(text) {
  const block = element("pre", "", text.slice(0, FIRST_PART));
  if (text.length <= FIRST_PART) return [block];
  const more = element("button", "more", `Show all ${figure(text.length)} characters`);
  more.onclick = () => {
    block.textContent = text;
    more.remove();
  };
  return [block, more];
}

function showDetail(step) {
  const box = byId("detail");
  byId("detail-title").textContent = step?.path ?? "Detail";
  box.scrollTop = 0;
  if (!step) return box.replaceChildren(element("p", "hint", "Choose an output or a call."));
  box.replaceChildren(
    element("dl", "facts", ...pairs(facts(step))),
    ...Object.entries(step.text).flatMap(([label, text]) => [
      element("h3", "", label),
      ...passage(text),
    ]),
  );
}
