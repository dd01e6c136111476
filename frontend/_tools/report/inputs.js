// The list of inputs, each with what came of it.

/** Give each input its `calls`, `outputs` and `outcome`, and name each output after its input.
 * Returns what to list: the inputs, after the endings and outputs that belong to none. */
function gatherInputs(steps) {
  const inputs = steps.filter((step) => step.kind === "input");
  const outputs = steps.filter((step) => step.kind === "output");
  for (const input of inputs) Object.assign(input, { calls: [], outputs: [] });
  for (const call of steps.filter(isCall)) steps[call.input]?.calls.push(call);
  outputs.forEach((output, place) => {
    output.number = place + 1;
    output.path = "output of no input";
    steps[output.input]?.outputs.push(output);
  });
  const explained = new Set();
  for (const input of inputs) {
    input.ending = steps[input.ending];
    const isOwn = input.status === input.ending?.status;
    input.outcome = isOwn ? [input.ending, ...input.outputs] : input.outputs;
    if (input.filters) {
      input.filters = [...new Set(input.filters)];
      input.outcome = input.filters.map((filter) => ({ text: { Filter: `stopped by ${filter}` } }));
    }
    if (isOwn) explained.add(input.ending);
    input.outputs.forEach((output, place, all) => {
      output.path = `output ${all.length > 1 ? `${place + 1} ` : ""}of ${input.path}`;
    });
  }
  const endings = steps.filter((step) => step.kind === "ending" && !explained.has(step));
  return [...endings, ...outputs.filter((output) => !steps[output.input]), ...inputs];
}

const outcomeBadge = ({ status, outputs }) =>
  badge(status, status === "done" ? counted(outputs.length, "output") : status);

/** The call to open for a search's result, if the match is not in the input or its outcome. */
function matchingCall(step, query) {
  if ([step, ...(step.outcome ?? [])].some((part) => query.finds(part))) return undefined;
  return step.calls?.find((call) => query.finds(call));
}

class InputList {
  listed = [];
  #list;
  #all;
  #strays;
  #query = Query.NONE;
  #filters;

  /** `strays` are the calls that were made for no input, which only a search lists. */
  constructor(all, strays, choose, filter) {
    this.#all = all;
    this.#strays = strays;
    this.#list = new StepList(byId("inputs"), 66, (step) => this.#cells(step), choose);
    const inputs = all.filter((step) => step.kind === "input");
    this.#filters = ["", ...new Set(inputs.map((input) => input.status))].map((status) => {
      const button = element("button", "filter");
      button.onclick = () => filter(button.ariaPressed === "true" ? "" : status);
      return [status, button];
    });
    byId("filters").append(...this.#filters.map(([, button]) => button));
    byId("inputs").dataset.empty = all.length ? "No input matches" : "No inputs";
  }

  mark(step) {
    this.#list.mark(step);
  }

  /** List the matches that have this status. If none has, list them all. */
  show(query, status) {
    this.#query = query;
    const matches = (step) =>
      [step, ...(step.outcome ?? []), ...(step.calls ?? [])].some((part) => query.finds(part));
    const found = query.isEmpty ? this.#all : [...this.#all, ...this.#strays].filter(matches);
    const inputs = found.filter((step) => step.kind === "input");
    const groups = grouped(inputs, (input) => input.status);
    if (!groups.has(status)) status = "";
    this.listed = groups.get(status) ?? found;
    for (const [its, button] of this.#filters) {
      const count = its ? (groups.get(its)?.length ?? 0) : inputs.length;
      const name = { "": "in all", done: "with output" }[its] ?? its;
      button.textContent = `${figure(count)} ${name}`;
      Object.assign(button, { ariaPressed: its === status, disabled: Boolean(its) && !count });
    }
    const share = this.listed.length < found.length ? `${figure(this.listed.length)} of ` : "";
    byId("found").textContent = query.isEmpty ? "" : `${share}${figure(found.length)} found`;
    this.#list.show(this.listed, { keepPlace: query.isEmpty && !status });
  }

  #cells(step) {
    if (step.kind !== "input") return stepCells(step, this.#query);
    const query = this.#query;
    const call = matchingCall(step, query);
    const results = (call ? [call] : step.outcome).flatMap((part) => Object.values(part.text));
    // A match in the input leaves the outcome to be read from its start.
    const rest = query.finds(step) ? Query.NONE : query;
    const gist = results.length ? rest.gist(results) : ["nothing"];
    const place = element("span", "place", element("bdi", "", step.place ?? ""));
    return [
      element("span", "title", pathCell(step.path), place),
      element("span", "note", outcomeBadge(step)),
      element("span", "gist", ...query.gist([step.text.Input])),
      element("span", "gist outcome", call ? element("b", "", `${call.name}: `) : "", ...gist),
    ];
  }
}
