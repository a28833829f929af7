// What the user can do, and keeping the screen in step with it.

import { readAddress, writeAddress } from "./address.js";
import { ask, latest } from "./api.js";
import { byId, make, paragraph, show } from "./dom.js";
import { openEntry } from "./entry.js";
import { followFile } from "./follow.js";
import { Page } from "./page.js";
import { showPanel } from "./panel.js";
import { showReasons } from "./reasons.js";
import { listen, prepare } from "./rows.js";
import { asPng, asSvg, download } from "./save.js";
import { setUpSearch } from "./search.js";
import { Viewport } from "./viewport.js";

const PATIENCE_MILLISECONDS = 200;

const page = new Page(readAddress());
const viewport = new Viewport(byId("picture"));
let unrecorded; // a view that is not in the address yet, as writing it there would hold up the bars

function record() {
  if (unrecorded) writeAddress(unrecorded);
  unrecorded = undefined;
}

const act = {
  change(changes) {
    record();
    unrecorded = page.view = { ...page.view, ...changes };
    return update();
  },
  /** Each change is a name and its finding, which is undefined to withdraw it. */
  enter(changes) {
    const findings = new Map([...page.view.findings, ...changes]);
    return act.change({ findings: new Map([...findings].filter(([, finding]) => finding)) });
  },
  toggle(node, code, shift = false) {
    const [old, value] = [page.view.findings.get(node.name), node.states[code]];
    const typed = old && old === page.answer.findings.get(node.name); // a number stands for its interval
    const held =
      old?.value === value ||
      (typed && code === (page.answer.observed.get(node.name) ?? page.answer.intervened.get(node.name)));
    const set = Boolean(old?.set) || (shift && act.canIntervene(node));
    act.enter([[node.name, held && old.set === set ? undefined : { value, set }]]);
  },
  intervene(name, set) {
    const names = [name, ...(page.picture.owner(name)?.columns ?? [])];
    act.enter(
      [...page.view.findings]
        .filter(([key]) => names.includes(key))
        .map(([key, old]) => [key, { ...old, set }]),
    );
  },
  canIntervene: (node) => node?.role === "chance" && page.picture.kind !== "markov",
  withdraw: (name) => act.enter([[name, undefined]]),
  clear: () => act.change({ findings: new Map() }),
  target: (name) => act.change({ target: name, state: undefined }),
  async reveal(name, changes = {}) {
    await act.change(page.picture.monitors.has(name) ? changes : { ...changes, around: name });
    const group = page.picture.monitors.get(name)?.group;
    group?.querySelector(".heading").focus({ preventScroll: true });
    if (group) viewport.reveal(group);
  },
};

/** The picture if it has changed, then the bars, and only once they are on the screen everything else. */
const update = latest(async (signal) => {
  document.body.setAttribute("aria-busy", true);
  const waiting = setTimeout(() => showRest(true), PATIENCE_MILLISECONDS);
  await page.load(signal, mount).finally(() => clearTimeout(waiting));
  page.picture?.paint(page.answer, page.before);
  page.picture?.mark(page.view, page.refusal?.impossible ?? []);
  if (!document.hidden) await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  signal.throwIfAborted();
  showRest(false);
  if (page.picture) showReasons(page, act);
  else
    show(
      byId("case-notice"),
      paragraph(make("b", {}, "No picture: "), page.refusal.error),
      make("a", { href: "#" }, "Start afresh"),
    );
  document.body.setAttribute("aria-busy", false);
});

/** While a slow answer is awaited, this shows at least that the click was taken. */
function showRest(working) {
  record();
  byId("working").hidden = !working;
  if (page.picture) showPanel(page, act);
}

function mount(picture, stay) {
  prepare(picture.svg);
  viewport.show(picture.svg, stay);
  byId("name").textContent = picture.name;
  document.title = `${picture.name} · pgm explore`;
}

function press(row, shift) {
  const node = page.picture.nodeOf(row);
  if (row.matches(".heading")) act.target(node.name === page.view.target ? undefined : node.name);
  else if (row.matches(".state")) act.toggle(node, Number(row.dataset.state), shift);
  else openEntry(node, page.view.findings, act.canIntervene(node), act.enter);
}

async function caseFile() {
  const { csv, error } = await ask("case", page.case());
  if (error) show(byId("case-notice"), paragraph(make("b", {}, "Not saved: "), error));
  return csv && new Blob(["\ufeff", csv], { type: "text/csv" }); // the mark tells Excel that it is UTF-8
}

async function save(ending, content) {
  const blob = await content;
  if (blob) download(page.picture.file.replace(/\.\w+(\.gz)?$/, "") + ending, blob);
}

const commands = {
  "save-svg": () => save(".svg", asSvg(viewport.svg, viewport.whole)),
  "save-png": () => save(".png", asPng(viewport.svg, viewport.whole)),
  "save-csv": () => save("-case.csv", caseFile()),
  "zoom-in": () => viewport.zoom(1.3),
  "zoom-out": () => viewport.zoom(1 / 1.3),
  "zoom-fit": () => viewport.fit(),
};
for (const [id, command] of Object.entries(commands))
  byId(id).addEventListener("click", () => page.picture && command());

addEventListener("keydown", (event) => {
  const id = { "/": "search", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-fit" }[event.key];
  if (!id || event.target.closest("input, select, dialog") || event.altKey || event.ctrlKey || event.metaKey)
    return;
  event.preventDefault();
  if (id === "search") byId(id).focus();
  else byId(id).click();
});
addEventListener("popstate", () => {
  [page.view, unrecorded] = [readAddress(), undefined];
  update();
});
listen(byId("picture"), press, (row) => viewport.reveal(row));
setUpSearch(
  () => page.picture?.nodes.values() ?? [],
  (name) => act.reveal(name, { target: name, state: undefined }),
);
update();
followFile(page, update);
