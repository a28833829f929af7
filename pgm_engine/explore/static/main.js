// The page's state, what the user can do to it, and keeping the screen in step with it.

import { readAddress, writeAddress } from "./address.js";
import { ask, caseOf, latest, mapOf } from "./api.js";
import { byId, make, paragraph, remark, show } from "./dom.js";
import { openEntry } from "./entry.js";
import { showPanel } from "./panel.js";
import { Picture } from "./picture.js";
import { showReasons } from "./reasons.js";
import { listen, prepare } from "./rows.js";
import { asPng, asSvg, download } from "./save.js";
import { setUpSearch } from "./search.js";
import { Viewport } from "./viewport.js";

const POLL_MILLISECONDS = 400;
const NO_ANSWER = { posteriors: new Map(), observed: new Map(), intervened: new Map(), findings: new Map() };

const page = {
  view: readAddress(), // what the user asks for
  version: undefined, // of the model, as last heard of
  picture: undefined,
  answer: NO_ANSWER, // the last good one
  before: undefined, // the one before the last change
  refusal: undefined, // why the view has no answer
  unfit: new Map(), // findings that the model does not take, and why
};
const viewport = new Viewport(byId("picture"));

const act = {
  change(changes) {
    writeAddress((page.view = { ...page.view, ...changes }));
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
    const held = old?.value === value || (typed && code === (page.answer.observed.get(node.name) ?? page.answer.intervened.get(node.name)));
    const set = Boolean(old?.set) || (shift && act.canIntervene(node));
    act.enter([[node.name, held && old.set === set ? undefined : { value, set }]]);
  },
  intervene(name, set) {
    const names = [name, ...(page.picture.owner(name)?.columns ?? [])];
    act.enter([...page.view.findings].filter(([key]) => names.includes(key)).map(([key, old]) => [key, { ...old, set }]));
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

/** The picture if it has changed, then the bars, and only after they are on the screen the slower answers. */
const update = latest(async (signal) => {
  document.body.setAttribute("aria-busy", true);
  page.refusal = (await loadPicture(signal)) ?? (await loadAnswer(signal));
  if (page.picture) {
    if (page.picture.version !== page.version && !page.refusal) return void update();
    page.picture.paint(page.answer, page.before);
    page.picture.mark(page.view, page.refusal?.impossible ?? []);
    showPanel(page, act);
    await new Promise((resolve) => (document.hidden ? resolve() : requestAnimationFrame(() => setTimeout(resolve))));
    signal.throwIfAborted();
    showReasons(page, act);
  } else {
    show(byId("case-notice"), paragraph(make("b", {}, "No picture: "), page.refusal.error), make("a", { href: "#" }, "Start afresh"));
  }
  document.body.setAttribute("aria-busy", false);
});

/** Like `loadAnswer`, it returns the server's refusal, if there is one. */
async function loadPicture(signal) {
  const { steps, around, size } = page.view;
  const [key, old] = [JSON.stringify([steps, around, size]), page.picture];
  if (old?.key === key && old.version === page.version) return undefined;
  const reply = await ask("picture", { steps, around, size }, signal);
  page.version = reply.version ?? page.version;
  if (reply.error) return reply;
  const picture = (page.picture = new Picture({ ...reply, key }));
  // An answer's numbers go by the order of the states, which a new model may have changed.
  const same = ([name]) => JSON.stringify(old?.nodes.get(name)?.states) === JSON.stringify(picture.nodes.get(name)?.states);
  const kept = (answer) => answer && { ...answer, posteriors: new Map([...answer.posteriors].filter(same)) };
  [page.answer, page.before] = [kept(page.answer), kept(page.before)];
  if (old?.version !== picture.version) page.answer.strategy = undefined;
  prepare(picture.svg);
  viewport.show(picture.svg, old?.key === key);
  byId("name").textContent = picture.name;
  document.title = `${picture.name} · pgm explore`;
  return undefined;
}

async function loadAnswer(signal) {
  const { view, picture } = page;
  const targets = picture.shown.length === picture.nodes.size ? undefined : [...picture.shown];
  if (picture.nodes.has(view.target) && !picture.monitors.has(view.target)) targets.push(view.target);

  async function query(asked) {
    const reply = await ask("query", { ...asked, targets }, signal);
    page.version = reply.version ?? page.version;
    if (reply.error || reply.version !== picture.version) return reply.version && reply.version !== picture.version ? undefined : reply;
    const key = JSON.stringify([asked.evidence, asked.do, reply.version]);
    const [posteriors, observed, intervened] = [reply.posteriors, reply.observed, reply.intervened].map(mapOf);
    if (key !== page.answer.key) page.before = page.answer;
    page.answer = { ...reply, posteriors, observed, intervened, key, case: asked, findings: view.findings };
    return undefined;
  }

  let refusal = await query(caseOf(view, new Map()));
  page.unfit = mapOf(refusal?.unfit);
  if (page.unfit.size) refusal = await query(caseOf(view, page.unfit));
  // A link or a new model may bring findings that have no answer, and then the bars show those for none.
  if (refusal?.version && page.answer.version !== picture.version) await query({ evidence: {}, do: {}, steps: view.steps });
  return refusal;
}

async function followFile() {
  const { version, error } = await ask("status");
  const notice = byId("file-notice");
  if (notice.dataset.error !== (error ?? "")) {
    const recovered = notice.dataset.gone === "true";
    Object.assign(notice.dataset, { error: error ?? "", gone: !version });
    const heading = version && make("b", {}, "The model file has an error: ");
    show(notice, error && [paragraph(heading, error), version && remark("The page shows the last version that could be read.")]);
    if (recovered) update();
  }
  if (version && page.version && version !== page.version) {
    page.version = version;
    update();
  }
  setTimeout(followFile, POLL_MILLISECONDS);
}

function press(row, shift) {
  const node = page.picture.nodeOf(row);
  if (row.matches(".heading")) act.target(node.name === page.view.target ? undefined : node.name);
  else if (row.matches(".state")) act.toggle(node, Number(row.dataset.state), shift);
  else openEntry(node, page.view.findings, act.canIntervene(node), act.enter);
}

async function caseFile() {
  const { csv, error } = await ask("case", caseOf(page.view, page.unfit));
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
for (const [id, command] of Object.entries(commands)) byId(id).addEventListener("click", () => page.picture && command());

addEventListener("keydown", (event) => {
  const id = { "/": "search", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-fit" }[event.key];
  if (!id || event.target.closest("input, select, dialog") || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (id === "search") byId(id).focus();
  else byId(id).click();
});
addEventListener("popstate", () => {
  page.view = readAddress();
  update();
});
listen(byId("picture"), press, (row) => viewport.reveal(row));
setUpSearch(() => page.picture?.nodes.values() ?? [], (name) => act.reveal(name, { target: name, state: undefined }));
update();
followFile();
