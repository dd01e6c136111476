// A list of steps that has elements only for the rows in view.

class StepList {
  static ROW = 48; // pixels, as in the style sheet

  #steps = [];
  #chosen = -1;
  #sheet = element("div", "sheet");

  constructor(box, choose) {
    this.box = box;
    box.append(this.#sheet);
    box.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(box);
    box.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row) choose(this.#steps[row.ariaPosInSet - 1]);
    });
    box.addEventListener("keydown", (event) => {
      const page = Math.floor(box.clientHeight / StepList.ROW);
      const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Enter: 0 };
      const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
      if (move === undefined || !this.#steps.length) return;
      event.preventDefault();
      choose(this.#steps[clamp(this.#chosen + move, 0, this.#steps.length - 1)]);
    });
  }

  show(steps) {
    this.#steps = steps;
    this.#chosen = -1;
    this.#sheet.style.height = `${steps.length * StepList.ROW}px`;
    this.box.classList.toggle("empty", !steps.length);
    this.box.scrollTop = 0;
    this.#draw();
  }

  mark(step) {
    this.#chosen = this.#steps.indexOf(step);
    if (this.#chosen >= 0) {
      const top = this.#chosen * StepList.ROW;
      const least = top + StepList.ROW - this.box.clientHeight;
      this.box.scrollTop = clamp(this.box.scrollTop, least, top);
    }
    this.#draw();
  }

  #draw() {
    const first = Math.floor(this.box.scrollTop / StepList.ROW);
    const count = Math.ceil(this.box.clientHeight / StepList.ROW) + 1;
    const inView = this.#steps.slice(first, first + count);
    this.#sheet.style.paddingTop = `${first * StepList.ROW}px`;
    this.#sheet.replaceChildren(...inView.map((step, offset) => this.#row(step, first + offset)));
    this.box.setAttribute("aria-activedescendant", `${this.box.id}-${this.#chosen}`);
  }

  #row(step, place) {
    const gist = Object.values(step.text).at(-1) ?? "";
    const isAmiss = step.status && step.status !== "done";
    const note = isAmiss ? badge(step.status) : step.status ? duration(step.seconds) : "";
    const row = element(
      "div",
      "row",
      element("span", "path", element("bdi", "", step.path)),
      element("span", "note", note),
      element("span", "gist", gist.slice(0, 400)),
    );
    return Object.assign(row, {
      id: `${this.box.id}-${place}`,
      role: "option",
      ariaPosInSet: place + 1,
      ariaSetSize: this.#steps.length,
      ariaSelected: place === this.#chosen,
    });
  }
}
