// The SVG from the server, and the numbers and marks that go into it.

import { number, percent } from "./format.js";

const part = (element, name) => element.querySelector(`.${name}`);
const BEFORE_WIDTH = 1.6;
const LEAST_MOVE = 0.0005;

export class Picture {
  constructor({ svg, nodes, ...facts }) {
    Object.assign(this, facts);
    this.nodes = new Map(nodes.map((node) => [node.name, node]));
    this.svg = document.adoptNode(new DOMParser().parseFromString(svg, "image/svg+xml").documentElement);
    this.arcs = [...this.svg.querySelectorAll(".arc")];
    this.monitors = new Map();
    for (const group of this.svg.querySelectorAll(".node")) {
      const node = this.nodes.get(this.shown[group.dataset.node]);
      this.monitors.set(node.name, {
        node,
        group,
        rows: [...group.querySelectorAll(".state, .moments")].map(rowOf),
      });
      group.setAttribute("role", "group");
      group.setAttribute("aria-label", node.title);
    }
  }

  title(name) {
    return this.nodes.get(name)?.title ?? name;
  }

  /** The node that has a name, or that has a column with it. */
  owner(name) {
    return this.nodes.get(name) ?? [...this.nodes.values()].find((node) => node.columns.includes(name));
  }

  nodeOf(element) {
    return this.nodes.get(this.shown[element.closest(".node").dataset.node]);
  }

  /** Fill in the bars from an answer, with a tick where each stood `before`. */
  paint({ posteriors, observed, intervened }, before) {
    for (const [name, { node, group, rows }] of this.monitors) {
      const now = posteriors.get(name) ?? {};
      const then = before?.posteriors.get(name) ?? {};
      if (node.role === "utility")
        write(part(group, "value"), "utility" in now ? number(now.utility, 5) : "");
      else if (node.discrete) paintStates(node, rows, now, then, observed.get(name) ?? intervened.get(name));
      else rows.forEach((row, k) => paintMoments(row, k, now, then));
      group.classList.toggle("observed", observed.has(name));
      group.classList.toggle("intervened", intervened.has(name));
      group.classList.toggle("waiting", "needs" in now);
    }
    for (const arc of this.arcs) {
      const child = this.nodes.get(this.shown[arc.dataset.child]);
      arc.classList.toggle("cut", child.role === "chance" && intervened.has(child.name));
    }
  }

  /** Mark the target with its arcs, and the findings that clash. */
  mark({ target, findings }, clashing) {
    for (const [name, { node, group, rows }] of this.monitors) {
      group.classList.toggle("target", name === target);
      if (!group.classList.toggle("clashing", clashing.includes(name))) continue;
      const wanted = node.states.indexOf(findings.get(name)?.value);
      for (const row of rows)
        row.group.classList.toggle("wanted", Number(row.group.dataset.state) === wanted);
    }
    for (const arc of this.arcs) {
      arc.classList.toggle(
        "near",
        [arc.dataset.parent, arc.dataset.child].some((k) => this.shown[k] === target),
      );
    }
  }
}

function rowOf(group) {
  const names = ["label", "bar", "before", "value", "low", "high"];
  const { x, width } = part(group, "track");
  const parts = Object.fromEntries(names.map((name) => [name, part(group, name)]));
  return { group, left: x.baseVal.value, length: width.baseVal.value, ...parts };
}

function paintStates({ states }, rows, now, then, held) {
  const p = now.probabilities;
  const earlier = then.probabilities?.length === states.length ? then.probabilities : undefined;
  const codes = [...states.keys()];
  if (p && rows.length < states.length) codes.sort((a, b) => p[b] - p[a]);
  rows.forEach((row, k) => {
    const code = codes[k];
    if (Number(row.group.dataset.state) !== code) {
      row.group.dataset.state = code;
      write(row.label, states[code].length > 22 ? `${states[code].slice(0, 21)}…` : states[code]);
    }
    draw(
      row,
      0,
      p?.[code] ?? 0,
      Math.abs(earlier?.[code] - p?.[code]) >= LEAST_MOVE ? earlier[code] : undefined,
    );
    write(row.value, p ? percent(p[code]) : now.needs ? "?" : "");
    set(row.group, "aria-pressed", code === held);
  });
}

/** The bar spans a standard deviation each way, on a scale that holds the earlier answer too. */
function paintMoments(row, k, now, then) {
  const reach = ({ mean, deviation }) =>
    Number.isFinite(mean?.[k]) ? [-3, 3].map((side) => mean[k] + side * (deviation[k] ?? 0)) : [];
  const ends = reach(now).length ? [...reach(now), ...reach(then)] : [];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const share = (x) => (x - low) / (high - low);
  write(row.value, now.text?.[k] ?? (now.needs ? "?" : ""));
  write(row.low, low < high ? number(low, 3) : "");
  write(row.high, low < high ? number(high, 3) : "");
  if (!(low < high)) return draw(row, 0.485, ends.length ? 0.515 : 0.485);
  const [middle, half] = [share(now.mean[k]), Math.max((now.deviation[k] ?? 0) / (high - low), 0.015)];
  const earlier = share(then.mean?.[k] ?? NaN);
  const moved = Math.abs(earlier - middle) >= LEAST_MOVE;
  draw(row, Math.max(middle - half, 0), Math.min(middle + half, 1), moved ? earlier : undefined);
}

/** All three are shares of the track. */
function draw({ bar, before, left, length }, from, to, tick) {
  set(bar, "x", (left + from * length).toFixed(2));
  set(bar, "width", ((to - from) * length).toFixed(2));
  set(before, "width", tick === undefined ? 0 : BEFORE_WIDTH);
  if (tick !== undefined) set(before, "x", (left + tick * length - BEFORE_WIDTH / 2).toFixed(2));
}

// Most numbers stay as they were, and the browser would lay each one out again.
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function set(element, name, value) {
  if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
}
