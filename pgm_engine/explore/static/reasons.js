// The side panel's slower answers, each of which arrives in its own time.

import { ask, latest } from "./api.js";
import { byId, fill, make, meter, paragraph, remark, table } from "./dom.js";
import { number, percent, sentence, signed } from "./format.js";
import { explainedState, findingText } from "./panel.js";

const MOST_SUGGESTIONS = 6;
/** A smaller conflict is rounding, or too slight to mention: the findings are under 10% rarer together. */
const LEAST_CONFLICT = 0.1;

/** A part of the panel that shows one route's reply. A request of `false` hides it. */
function section(id, route, render) {
  const element = byId(id);
  const folded = element.matches("details");
  const body = folded ? element.lastElementChild : element;
  let [last, shown] = [[], {}];
  const load = latest(async (signal, request, heading, page, act) => {
    const key = JSON.stringify([request, page?.picture.version]);
    const title = heading && make("h2", {}, heading);
    element.hidden = !request;
    element.setAttribute("aria-busy", false);
    if (!request || (folded && !element.open) || key === shown.key) return;
    if (request.target !== shown.target || !shown.key) fill(body, title, remark("Working…"));
    element.setAttribute("aria-busy", true);
    shown = { target: request.target, key: "pending" };
    const reply = await ask(route, request, signal);
    fill(body, title, reply.error ? remark(sentence(reply.error)) : render(reply, page, act).flat());
    shown.key = reply.version && key;
    element.setAttribute("aria-busy", false);
  });
  element.addEventListener("toggle", () => load(...last));
  return (...given) => load(...(last = given));
}

const why = section("why", "explain", renderWhy);
const next = section("next", "value-of-information", renderNext);
const tables = section("table", "table", renderTables);
const policies = section("policies", "policies", renderPolicies);

/** They are about the case in the picture, which is the last one that had an answer. */
export function showReasons(page, act) {
  const { view, picture, answer } = page;
  const node = picture.nodes.get(view.target);
  const [target, posterior] = [node?.name, answer.posteriors.get(view.target)];
  const given = answer.observed.has(target) || answer.intervened.has(target);
  const open = (posterior?.probabilities || posterior?.mean) && !given;
  const state = node && explainedState(node, view, posterior?.probabilities);
  const deciding = answer.strategy?.decision;
  const then = { ...page, view: { ...view, findings: answer.findings } };
  why(open && { ...answer.case, target, state }, "What moved it", then, act);
  next((open || deciding) && { ...answer.case, target }, "What to observe next", then, act);
  tables(node && { steps: view.steps, target }, "", then, act);
  policies(deciding && answer.case, "", then, act);
}

function renderWhy({ state, value, prior, conflict, effects }, page, act) {
  if (!effects.length) return [remark("Nothing is observed yet.")];
  const [words, unit] = state === null ? [number, 1] : [percent, 100];
  const strong = (x) => make("b", {}, x === null ? "unknown" : words(x));
  const moves = effects.map(({ without }) => (without === null ? 0 : value - without));
  const widest = Math.max(...moves.map(Math.abs), 1e-9);
  const row = ({ name, without }, k) => {
    const size = state === null ? moves[k] : Number((unit * moves[k]).toFixed(1));
    const title = without === null ? "The other findings need this one" : `Without it: ${words(without)}`;
    const text = without === null ? "needed" : signed(Math.abs(moves[k]) < 1e-12 ? 0 : size, 3);
    return [
      Math.abs(moves[k]),
      meter(findingText(page, name), 0.5, 0.5 + moves[k] / widest / 2, text, () => act.reveal(name), {
        title,
      }),
    ];
  };
  const subject = state === null ? "The mean" : ["The chance of ", make("b", {}, state)];
  return [
    paragraph(
      subject,
      ...(prior === null ? [" is "] : [" went from ", strong(prior), " to "]),
      strong(value),
      ".",
    ),
    remark(`${state === null ? "What" : "The points that"} each finding adds, given the rest:`),
    make(
      "ul",
      {},
      effects
        .map(row)
        .sort((a, b) => b[0] - a[0])
        .map(([, element]) => element),
    ),
    page.answer.strategy?.decision && remark("These figures hold the present policies fixed."),
    effects.length > 1 && renderConflict(conflict, effects, page),
  ];
}

function renderConflict(conflict, effects, page) {
  if (conflict === null) return remark("Conflict cannot be measured, as some findings need others.");
  if (conflict < LEAST_CONFLICT) return remark("The findings do not conflict.");
  const odd = effects.reduce((a, b) => (b.conflict > a.conflict ? b : a));
  return make(
    "p.warning",
    {},
    make("b", {}, "The findings conflict. "),
    `Together they are ${number(Math.exp(conflict), 2)} times as rare as unrelated findings would be.`,
    effects.length > 2 && ` The one that fits least is ${findingText(page, odd.name)}.`,
  );
}

function renderNext({ unit, values, only_discrete: partial }, { picture }, act) {
  const useful = values.filter(([, value]) => value > 0).slice(0, MOST_SUGGESTIONS);
  const [some, none] =
    unit === "bits"
      ? [
          "What each would tell about it, in bits:",
          `No other node ${partial ? "with states " : ""}would tell more about it.`,
        ]
      : [
          "The expected utility gained by seeing each before deciding:",
          "Seeing a state first would not change the best choice.",
        ];
  const text = (value) => (unit !== "bits" ? signed(value, 4) : value < 0.0005 ? "<0.001" : value.toFixed(3));
  const row = ([name, value]) =>
    meter(picture.title(name), 0, value / useful[0][1], text(value), () => act.reveal(name));
  return [
    remark(useful.length ? some : none),
    useful.length > 0 && make("ul", {}, useful.map(row)),
    partial && remark("Numeric nodes are not ranked here, as some depend on numbers that are not observed."),
  ];
}

function renderTables(reply) {
  return reply.tables.map(({ caption, parents, rows, shape: [height, width] }) => [
    remark(caption),
    rows.length > 0 && table(rows, parents),
    rows.length > 0 &&
      (rows.length <= height || rows[0].length < parents + width) &&
      remark(
        `This is the start of ${height.toLocaleString("en")} rows and ${width.toLocaleString("en")} columns.`,
      ),
  ]);
}

function renderPolicies(reply, { picture }) {
  return reply.policies.map(({ decision, parents, rules, count }) => [
    table([[...parents, decision].map((name) => picture.title(name)), ...rules], parents.length),
    count > rules.length && remark(`These are the first of ${count.toLocaleString("en")} rules.`),
  ]);
}
