// A lane for each agent, on a canvas. A call's `x` is in seconds, on an axis with its pauses folded.

class Timeline {
  static EDGE = 12; // pixels on either side of the whole run
  static THINNEST = 3; // pixels for a call, however short

  #bars = byId("bars");
  #axis = byId("axis");
  #lanes = [];
  #lit = null;
  #chosen = null;
  #from = 0;
  #frame = 0;
  #span;
  #whole;
  #stretches;

  /** `lanes` has each lane's calls and its label, which is made to fit the lane's height. */
  constructor(lanes, stretches, choose) {
    let top = 0;
    for (const { calls, label } of lanes) {
      const rows = calls.reduce((most, call) => Math.max(most, call.row + 1), 1);
      const pitch = Math.min(20, 88 / rows);
      const height = Math.max(44, Math.ceil(rows * pitch) + 12);
      this.#lanes.push({ calls, top, height, pitch, inset: (height - rows * pitch) / 2 });
      label.style.height = `${height}px`;
      byId("lanes").append(label);
      top += height;
    }
    this.#bars.style.height = `${Math.max(top, 44)}px`;
    this.#stretches = stretches;
    const last = stretches.at(-1);
    this.#span = this.#whole = Math.max(last ? last.x + (last.end - last.start) : 0, 0.001);
    this.#listen(choose);
    new ResizeObserver(() => this.#draw()).observe(this.#bars);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  /** Dim all but these steps, and bring them into view. With null, show everything. */
  light(steps) {
    this.#lit = steps && new Set(steps);
    const calls = (steps ?? []).filter((step) => step.x !== undefined);
    const from = calls.reduce((least, call) => Math.min(least, call.x), Infinity);
    const to = calls.reduce((most, call) => Math.max(most, call.x + call.seconds), 0);
    if (calls.length && to - from < this.#whole / 20) this.#centre(from, to, 2 * (to - from));
    else this.#view(0, this.#whole);
    this.#reveal(calls[0]);
  }

  mark(step) {
    this.#chosen = step;
    const isAside = step?.x + step?.seconds < this.#from || step?.x > this.#from + this.#span;
    if (isAside) this.#centre(step.x, step.x, this.#span);
    else this.#view(this.#from, this.#span);
    this.#reveal(step);
  }

  /** Scroll to a call's lane. The pane alone moves, where `scrollIntoView` would move the page. */
  #reveal(call) {
    const lane = this.#lanes.find(({ calls }) => calls.includes(call));
    if (!lane) return;
    const box = byId("timeline");
    const least = this.#axis.clientHeight + lane.top + lane.height - box.clientHeight;
    box.scrollTop = clamp(box.scrollTop, least, lane.top);
  }

  #centre(from, to, span) {
    span = Math.max(span, 0.001);
    this.#view((from + to - span) / 2, span);
  }

  #view(from, span) {
    this.#span = clamp(span, 0.001, this.#whole);
    this.#from = clamp(from, 0, this.#whole - this.#span);
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#draw());
  }

  /** `share` is how far across the view lies the point that stays still. */
  #zoom(factor, share = 0.5) {
    const span = clamp(this.#span * factor, 0.001, this.#whole);
    this.#view(this.#from + share * (this.#span - span), span);
  }

  #pan(pixels) {
    this.#view(this.#from + pixels / this.#scale, this.#span);
  }

  get #scale() {
    return Math.max(this.#bars.clientWidth - 2 * Timeline.EDGE, 1) / this.#span;
  }

  #listen(choose) {
    const bars = this.#bars;
    const keys = {
      "+": (byId("zoom-in").onclick = () => this.#zoom(0.5)),
      "-": (byId("zoom-out").onclick = () => this.#zoom(2)),
      0: (byId("zoom-fit").onclick = () => this.#view(0, this.#whole)),
      "=": () => this.#zoom(0.5),
      ArrowLeft: () => this.#pan(-120),
      ArrowRight: () => this.#pan(120),
    };
    addEventListener("keydown", (event) => {
      if (!(event.key in keys) || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target.id === "search") return;
      if (event.key.startsWith("Arrow") && event.target !== bars) return;
      event.preventDefault();
      keys[event.key]();
    });
    bars.onwheel = (event) => {
      if (event.ctrlKey || event.metaKey) {
        const factor = Math.exp(clamp(event.deltaY, -50, 50) / 100);
        this.#zoom(factor, event.offsetX / bars.clientWidth);
      } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#pan(event.deltaX);
      else return;
      event.preventDefault();
    };
    let dragged = 0;
    let held = 0;
    bars.onpointerdown = (event) => {
      [dragged, held] = [0, event.clientX];
      bars.setPointerCapture(event.pointerId);
    };
    bars.onpointermove = (event) => {
      if (bars.hasPointerCapture(event.pointerId)) {
        dragged += Math.abs(held - event.clientX);
        this.#pan(held - event.clientX);
        held = event.clientX;
      } else {
        const call = this.#callAt(event);
        bars.title = call ? `${call.path}: ${call.status}` : "Drag to pan, Ctrl-scroll to zoom";
        bars.classList.toggle("over", Boolean(call));
      }
    };
    bars.onclick = (event) => {
      const call = dragged < 4 && this.#callAt(event);
      if (call) choose(call);
    };
  }

  #callAt({ offsetX, offsetY }) {
    let [nearest, least] = [null, 5];
    for (const [call, x, y, width, height] of this.#boxes()) {
      const away = Math.max(x - offsetX, offsetX - x - width, y - offsetY, offsetY - y - height);
      if (away < least) [nearest, least] = [call, away];
    }
    return nearest;
  }

  /** Each call in view, with its rectangle. */
  *#boxes() {
    const [scale, right] = [this.#scale, this.#bars.clientWidth];
    for (const { calls, top, inset, pitch } of this.#lanes) {
      const gap = pitch > 4 ? pitch / 6 : 0;
      for (const call of calls) {
        const start = Timeline.EDGE + (call.x - this.#from) * scale;
        const least = call.status === "done" ? Timeline.THINNEST : 2 * Timeline.THINNEST;
        const end = start + Math.max(call.seconds * scale - 1, least);
        if (end < 0 || start > right) continue;
        const [x, y] = [Math.max(start, -4), top + inset + call.row * pitch + gap / 2];
        yield [call, x, y, Math.min(end, right + 4) - x, Math.max(pitch - gap, 1)];
      }
    }
  }

  #draw() {
    const style = getComputedStyle(this.#bars);
    const names = ["done", "failed", "cancelled", "open", "lit", "ink", "faint", "line", "pane"];
    const colours = Object.fromEntries(names.map((n) => [n, style.getPropertyValue(`--${n}`)]));
    const [pen, ruler] = [this.#bars, this.#axis].map((canvas) => {
      canvas.width = canvas.clientWidth * devicePixelRatio;
      canvas.height = canvas.clientHeight * devicePixelRatio;
      const context = canvas.getContext("2d");
      context.scale(devicePixelRatio, devicePixelRatio);
      context.font = `11px ${style.fontFamily}`;
      return context;
    });
    this.#drawTime(pen, ruler, colours);
    pen.fillStyle = colours.line;
    for (const lane of this.#lanes) pen.fillRect(0, lane.top + lane.height - 1, pen.canvas.width, 1);

    // What matters most is drawn last, so that no crowd hides it.
    const rank = ([call]) => 2 * Boolean(this.#lit?.has(call)) + (call.status !== "done");
    const boxes = [...this.#boxes()];
    const layers = grouped(boxes, rank);
    for (const layer of [0, 1, 2, 3]) {
      for (const box of layers.get(layer) ?? []) this.#drawCall(pen, colours, ...box);
    }
    const [chosen, x, y, width, height] = boxes.find(([call]) => call === this.#chosen) ?? [];
    Object.assign(pen, { globalAlpha: 1, strokeStyle: colours.ink, lineWidth: 2 });
    if (chosen) pen.strokeRect(x - 2, y - 2, width + 4, height + 4);
  }

  /** Colour is never the only sign: a failed call is crossed, and one with no result is hollow. */
  #drawCall(pen, colours, call, x, y, width, height) {
    const isLit = this.#lit?.has(call);
    const colour = colours[isLit && call.status === "done" ? "lit" : tone(call.status)];
    const isDim = this.#lit && !isLit;
    pen.globalAlpha = isDim ? 0.25 : 1;
    pen.fillStyle = colour;
    if (call.status === "done" && width < 8) return pen.fillRect(x, y, width, height);
    const isSolid = call.status === "done" || call.status === "failed";
    pen.beginPath();
    pen.roundRect(x + 0.5, y + 0.5, width - 1, height - 1, 3);
    pen.strokeStyle = colour;
    if (isSolid) pen.fill();
    pen.stroke();
    if (call.status === "interrupted") pen.fillText("···", x + width + 2, y + height / 2 + 4);
    const took = call.cached ? CACHED : duration(call.seconds);
    const words = call.status === "done" ? took : call.status;
    const fits = width > 7 * words.length + 8;
    if (isDim || height < 12 || !(fits || call.status === "failed")) return;
    pen.fillStyle = isSolid ? colours.pane : colour;
    const left = fits ? Math.max(x, 0) + 5 : x + width / 2 - 4;
    pen.fillText(fits ? words : "×", left, y + height / 2 + 4);
  }

  /** Ticks give the true time since the first call, so they jump at each pause. */
  #drawTime(pen, ruler, colours) {
    const [scale, right, height] = [this.#scale, this.#bars.clientWidth, this.#bars.clientHeight];
    const across = (x) => Timeline.EDGE + (x - this.#from) * scale;
    const step = tickStep(110 / scale);
    let written = -Infinity;
    const write = (text, x) => {
      if (x < written) return;
      ruler.fillText(text, x, 16);
      written = x + ruler.measureText(text).width + 10;
    };
    this.#stretches.forEach(({ start, end, x }, place) => {
      const since = start - this.#stretches[0].start;
      const next = this.#stretches[place + 1];
      const stop = across(x + (end - start));
      const first = Math.ceil((since + Math.max(this.#from - x, 0)) / step);
      [pen.fillStyle, ruler.fillStyle] = [colours.line, colours.faint];
      for (let tick = first; ; tick++) {
        const at = across(x + tick * step - since);
        if (at > Math.min(stop, right)) break;
        pen.fillRect(Math.round(at), 0, 1, height);
        const text = clock(tick * step, step);
        const end = at + ruler.measureText(text).width + 8;
        if (at >= 0 && end < Math.min(next ? stop : right, right)) write(text, at);
      }
      if (!next || stop > right || across(next.x) < 0) return;
      const [from, to] = [Math.max(stop, 0), Math.min(across(next.x), right)];
      [pen.fillStyle, ruler.fillStyle] = [colours.open, colours.open];
      pen.globalAlpha = 0.12;
      pen.fillRect(from, 0, to - from, height);
      pen.globalAlpha = 1;
      const text = `${duration(next.start - end)} idle`;
      const width = ruler.measureText(text).width;
      write(text, clamp(Math.max((from + to - width) / 2, from - 6), 0, right - width));
    });
  }
}

/** The first round number of seconds that is at least `least`. */
function tickStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  const decimal = [1, 2, 5, 10].map((times) => times * decade);
  const steps = least > 10 ? [15, 30, 60, 120, 300, 600, 1800, 3600] : decimal;
  return steps.find((step) => step >= least) ?? 3600 * Math.ceil(least / 3600);
}

function clock(seconds, step) {
  const digits = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  seconds = Number(seconds.toFixed(digits));
  if (seconds < 60) return `${seconds.toFixed(digits)} s`;
  const minutes = String(Math.floor(seconds / 60) % 60).padStart(2, "0");
  const rest = (seconds % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return `${Math.floor(seconds / 3600)}:${minutes}:${rest}`;
}
