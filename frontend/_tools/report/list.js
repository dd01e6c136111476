// A list of steps. A long one has elements only for the rows in view.

class StepList {
  static SHORT = 300; // rows that are all drawn, so that the browser's own search finds them

  #steps = [];
  #chosen = -1;
  #cursor = -1; // where the arrow keys go on from, even once nothing is chosen
  #drawn = null;
  #sheet = element("div", "sheet");
  #height;
  #cells;

  /** `cells` makes the content of a step's row, which is `height` pixels high. `choose` is given a
   * step, and whether the keys are only passing over it. */
  constructor(box, height, cells, choose) {
    this.box = box;
    this.#height = height;
    this.#cells = cells;
    box.style.setProperty("--row", `${height}px`);
    box.append(this.#sheet);
    box.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(box);
    box.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row) choose(this.#steps[row.ariaPosInSet - 1]);
    });
    box.addEventListener("keydown", (event) => {
      const page = Math.floor(box.clientHeight / height);
      const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Enter: 0 };
      const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
      if (move === undefined || !this.#steps.length) return;
      event.preventDefault();
      choose(this.#steps[clamp(this.#cursor + move, 0, this.#steps.length - 1)], move !== 0);
    });
  }

  /** With `keepPlace`, the row that was last chosen stays in view, if it is among the steps. */
  show(steps, { keepPlace = false } = {}) {
    const isSame = steps === this.#steps;
    this.#cursor = keepPlace ? steps.indexOf(this.#steps[this.#cursor]) : -1;
    this.#steps = steps;
    this.#chosen = -1;
    this.#drawn = null;
    this.#sheet.style.height = `${steps.length * this.#height}px`;
    this.#sheet.style.paddingTop = 0;
    this.box.classList.toggle("empty", !steps.length);
    if (!(keepPlace && isSame)) this.box.scrollTop = Math.max(this.#cursor - 1, 0) * this.#height;
    this.#draw();
  }

  mark(step) {
    this.#chosen = this.#steps.indexOf(step);
    if (this.#chosen >= 0) {
      const top = (this.#cursor = this.#chosen) * this.#height;
      const least = top + this.#height - this.box.clientHeight;
      this.box.scrollTop = clamp(this.box.scrollTop, least, top);
    }
    this.#draw();
  }

  #draw() {
    const isShort = this.#steps.length <= StepList.SHORT;
    const first = isShort ? 0 : Math.floor(this.box.scrollTop / this.#height);
    const count = isShort ? StepList.SHORT : Math.ceil(this.box.clientHeight / this.#height) + 1;
    if (this.#drawn !== (this.#drawn = `${first}+${count}`)) {
      const inView = this.#steps.slice(first, first + count);
      this.#sheet.style.paddingTop = `${first * this.#height}px`;
      this.#sheet.replaceChildren(...inView.map((step, offset) => this.#row(step, first + offset)));
    }
    for (const row of this.#sheet.children) row.ariaSelected = row.ariaPosInSet - 1 === this.#chosen;
    if (this.#chosen < 0) this.box.removeAttribute("aria-activedescendant");
    else this.box.setAttribute("aria-activedescendant", `${this.box.id}-${this.#chosen}`);
  }

  #row(step, place) {
    return Object.assign(element("div", "row", ...this.#cells(step)), {
      id: `${this.box.id}-${place}`,
      role: "option",
      ariaPosInSet: place + 1,
      ariaSetSize: this.#steps.length,
    });
  }
}

/** A long path loses its middle: its start numbers the input, and its end names the agent. */
function pathCell(path) {
  const cut = path.indexOf("/") + 1;
  const rest = element("span", "", element("bdi", "", path.slice(cut)));
  return element("span", "path", path.slice(0, cut), rest);
}

function stepCells(step, query) {
  const values = Object.values(step.text);
  const isSearched = !query.isEmpty && query.finds(step);
  let note = "";
  if (step.cached) note = CACHED;
  else if (isCall(step) && step.status === "done") note = duration(step.seconds);
  else if (step.status && step.kind !== "input") note = badge(step.status);
  const gist = query.gist(isSearched ? values : values.slice(0, 1));
  return [pathCell(step.path), element("span", "note", note), element("span", "gist", ...gist)];
}
