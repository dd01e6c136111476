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

class InputList {
  #list;
  #all;
  #status = null; // of the inputs to list, or null for all
  #query = Query.NONE;
  #filters;

  constructor(all, choose) {
    this.#all = all;
    this.#list = new StepList(byId("inputs"), 66, (step) => this.#cells(step), choose);
    const inputs = all.filter((step) => step.kind === "input");
    const groups = [...grouped(inputs, (input) => input.status)];
    this.#filters = [[null, inputs], ...groups].map(([status, own]) => {
      const name = { null: "in all", done: "with output" }[status] ?? status;
      const button = element("button", "filter", `${figure(own.length)} ${name}`);
      button.onclick = () => this.#filter(status === this.#status ? null : status);
      return [status, button];
    });
    byId("filters").append(...this.#filters.map(([, button]) => button));
    this.#filter(null);
  }

  mark(step) {
    this.#list.mark(step);
  }

  search(query) {
    this.#query = query;
    this.#filter(this.#status);
  }

  /** List them all again, and stay at the one that was last chosen. */
  reset() {
    this.#query = Query.NONE;
    this.#filter(null, { keepPlace: true });
  }

  #filter(status, options) {
    const query = this.#query;
    const isWanted = (step) =>
      (status === null || (step.kind === "input" && step.status === status)) &&
      [step, ...(step.outcome ?? [])].some((part) => query.finds(part));
    const listed = status === null && query.isEmpty ? this.#all : this.#all.filter(isWanted);
    this.#status = status;
    for (const [its, button] of this.#filters) button.ariaPressed = its === status;
    byId("found").textContent = query.isEmpty ? "" : `${figure(listed.length)} found`;
    byId("inputs").dataset.empty = this.#all.length ? "No input matches" : "No inputs";
    this.#list.show(listed, options);
  }

  #cells(step) {
    if (step.kind !== "input") return stepCells(step, this.#query);
    // A match in the input leaves the outcome to be read from its start.
    const results = step.outcome.flatMap((part) => Object.values(part.text));
    const query = this.#query;
    const rest = query.finds(step) ? Query.NONE : query;
    return [
      pathCell(step.path),
      element("span", "note", outcomeBadge(step)),
      element("span", "gist", ...query.gist([step.text.Input])),
      element("span", "gist outcome", ...(results.length ? rest.gist(results) : ["nothing"])),
    ];
  }
}
