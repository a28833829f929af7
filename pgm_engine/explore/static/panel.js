// The parts of the page that need no answer beyond the bars': findings, notices, the decision and the target.

import { button, byId, fill, make, meter, paragraph, remark, show } from "./dom.js";
import { listed, number, percent } from "./format.js";

const MOST_STEPS = 50;
const LEAST_SIZE = 5;

export function showPanel(page, act) {
  showFindings(page, act);
  showRefusal(page, act);
  showDecision(page, act);
  showTarget(page, act);
  showExtent(page, act);
  const { description } = page.picture;
  fill(byId("about"), description && [make("h2", {}, "About this model"), remark(description)]);
}

/** Such as "X-ray = abnormal". */
export function findingText({ view, picture }, name) {
  const own = view.findings.has(name) ? [name] : (picture.nodes.get(name)?.columns ?? []);
  const values = own.flatMap((key) => view.findings.get(key)?.value ?? []);
  return values.length ? `${picture.title(name)} = ${values.join(", ")}` : picture.title(name);
}

function showFindings(page, act) {
  const { view, picture, unfit, refusal, answer } = page;
  const item = ([name, { set }]) => {
    const [node, text] = [picture.owner(name), findingText(page, name)];
    const kind = unfit.has(name)
      ? "unfit"
      : refusal?.impossible?.includes(node?.name)
        ? "clashing"
        : set
          ? "intervened"
          : "";
    const onchange = () => act.intervene(name, !set);
    const choices = [make("option", {}, "observed"), make("option", { selected: set }, "intervened")];
    const row = make(
      `div.finding.${kind}`,
      {},
      make("button.plain", { onclick: () => node && act.reveal(node.name), "data-key": `go ${name}` }, text),
      (set || act.canIntervene(node)) &&
        make("select", { onchange, "aria-label": text, "data-key": `how ${name}` }, choices),
      make(
        "button.plain.withdraw",
        { onclick: () => act.withdraw(name), "aria-label": `Withdraw ${text}`, "data-key": `× ${name}` },
        "×",
      ),
    );
    return make("li", {}, row, unfit.has(name) && make("p.reason", {}, `Set aside: ${unfit.get(name)}`));
  };
  const needs = new Set([...answer.posteriors.values()].flatMap((posterior) => posterior.needs ?? []));
  const needed = [...needs].slice(0, 6).map((name) => picture.title(name));
  const clear =
    view.findings.size > 0 &&
    make("button.plain", { onclick: act.clear, "data-key": "clear" }, "Withdraw all");
  fill(
    byId("findings"),
    make("div.spread", {}, make("h2", {}, "Findings"), clear),
    view.findings.size
      ? make("ul", {}, [...view.findings].map(item))
      : remark("Click a state to observe it, and again to withdraw it."),
    needs.size > 0 &&
      make(
        "p.warning",
        {},
        `Nodes marked ? wait for a value of ${listed(needs.size > 6 ? [...needed, "others"] : needed)}.`,
      ),
  );
}

function showRefusal(page, act) {
  const { view, picture, refusal, answer } = page;
  const names = refusal?.impossible?.filter((name) => view.findings.has(name)) ?? [];
  const texts = names.map((name) => findingText(page, name));
  const set = [...view.findings]
    .filter(([, finding]) => finding.set)
    .map(([name]) => findingText(page, name));
  const whole = names.length > 0 && names.length === refusal.impossible.length;
  const clash = `${listed(texts)} cannot ${["happen", "both happen"][names.length - 1] ?? "all happen"} in this model`;
  // The server quotes the nodes' names, and the page shows only their labels.
  const titled = (quoted, name) => (picture.nodes.has(name) ? `'${picture.title(name)}'` : quoted);
  const error = refusal?.error.replace(/'([^']+)'/g, titled);
  const words = whole ? `${clash}${set.length ? `, once you set ${listed(set)}` : ""}.` : error;
  show(
    byId("case-notice"),
    refusal && paragraph(make("b", {}, refusal.impossible ? "Impossible: " : "No answer: "), words),
    refusal && answer.posteriors.size > 0 && remark("The bars show the last case that had an answer."),
    names.length > 0 &&
      make(
        "p.buttons",
        {},
        names.map((name, k) => button(`Withdraw ${texts[k]}`, () => act.withdraw(name))),
      ),
  );
}

function showDecision({ picture, answer: { strategy } }, act) {
  if (!strategy) return show(byId("decision"));
  const { decision, options, expected_utility: expected } = strategy;
  const node = picture.nodes.get(decision);
  const [low, high] = [Math.min(0, ...options), Math.max(0, ...options)];
  const share = (x) => (low < 0 ? 0.5 + (0.5 * x) / Math.max(-low, high) : x / (high || 1));
  const best = Math.max(...options);
  const option = (value, code) => {
    const label = node.states[code] + (value === best ? " (best)" : "");
    return meter(label, share(0), share(value), number(value, 6), () => act.toggle(node, code), {
      title: "Take this option",
    });
  };
  show(
    byId("decision"),
    make("h2", {}, node ? `Next decision: ${node.title}` : "No decision is open"),
    node && [
      remark("The expected utility of each option, if taken now:"),
      make("ul", {}, options.map(option)),
    ],
    expected - best > 1e-9 * Math.abs(expected) && node
      ? paragraph(
          "Choosing in the light of what will be known by then gives ",
          make("b", {}, number(expected, 6)),
          ".",
        )
      : !node && paragraph("The expected utility is ", make("b", {}, number(expected, 6)), "."),
    node && remark("The bars suppose that each open decision is made in the best way."),
  );
}

function showTarget({ view, picture, answer }, act) {
  const node = picture.nodes.get(view.target);
  if (!node) {
    const hint = "Click a node's name to see what moved it, what to observe next, and its table.";
    return show(byId("target"), remark(hint));
  }
  const { probabilities, text, utility } = answer.posteriors.get(node.name) ?? {};
  const explained = explainedState(node, view, probabilities);
  const state = (p, code) => {
    const label = node.states[code];
    const attributes = { "aria-pressed": `${label === explained}`, title: "Explain this state" };
    return meter(label, 0, p, percent(p), () => act.change({ state: label }), attributes);
  };
  const given = answer.observed.has(node.name) || answer.intervened.has(node.name);
  const close = { onclick: () => act.target(undefined), "data-key": "close" };
  show(
    byId("target"),
    make("div.spread", {}, make("h2", {}, node.title), make("button.plain", close, "Close")),
    node.title !== node.name && remark(node.name),
    node.description && paragraph(node.description),
    probabilities && make("ul", {}, probabilities.map(state)),
    text?.map((words, k) => paragraph(node.columns[k] && `${node.columns[k]}: `, make("b", {}, words))),
    utility !== undefined && paragraph("Expected utility ", make("b", {}, number(utility, 6))),
    given &&
      node.role === "chance" &&
      remark("Withdraw its own finding to see what the others say about it."),
    picture.nodes.size > 20 &&
      picture.around !== node.name &&
      make(
        "p.buttons",
        {},
        button("Show the nodes nearest to it", () => act.change({ around: node.name, size: undefined })),
      ),
  );
}

/** The state that the user picked, or else the most probable. */
export function explainedState({ states }, view, probabilities) {
  return states.includes(view.state)
    ? view.state
    : states[probabilities?.indexOf(Math.max(...probabilities))];
}

function showExtent({ picture }, act) {
  const { steps, around, shown, nodes } = picture;
  const resize = (size) => () => act.change({ around, size: Math.max(Math.round(size), LEAST_SIZE) });
  show(
    byId("extent"),
    steps > 0 && [
      make("span", {}, `${steps} step${steps > 1 ? "s" : ""}`),
      button("−", () => act.change({ steps: steps - 1 }), {
        "aria-label": "One step fewer",
        disabled: steps === 1,
      }),
      button("+", () => act.change({ steps: steps + 1 }), {
        "aria-label": "One step more",
        disabled: steps === MOST_STEPS,
      }),
    ],
    around !== null && [
      make(
        "span",
        {},
        `${shown.length.toLocaleString("en")} of ${nodes.size.toLocaleString("en")} nodes, around ${picture.title(around)}`,
      ),
      button("Fewer", resize(shown.length / 2), { disabled: shown.length <= LEAST_SIZE }),
      button("More", resize(shown.length * 2), { disabled: shown.length === nodes.size }),
      button("All", resize(nodes.size), { disabled: shown.length === nodes.size }),
    ],
  );
}
