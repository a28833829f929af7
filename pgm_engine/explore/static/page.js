// What the page knows: the view that the user asks for, and the server's picture and answers for it.

import { ask } from "./api.js";
import { Picture } from "./picture.js";

/** An object keyed by users' names as a Map, in which a name such as "constructor" is like any other. */
const mapOf = (object) => new Map(Object.entries(object ?? {}));

export class Page {
  version; // of the model, as last heard of
  picture;
  answer = { posteriors: new Map(), observed: new Map(), intervened: new Map(), findings: new Map() }; // the last good one
  before; // the answer before the last change
  refusal; // why the view has no answer
  unfit = new Map(); // the findings that the model does not take, and why

  constructor(view) {
    this.view = view;
  }

  /** The findings that fit, as a request's arguments. */
  case(unfit = this.unfit) {
    const kept = [...this.view.findings].filter(([name]) => !unfit.has(name));
    const part = (set) =>
      Object.fromEntries(kept.filter(([, f]) => f.set === set).map(([name, f]) => [name, f.value]));
    return { evidence: part(false), do: part(true), steps: this.view.steps };
  }

  /** Catch up with the view and the model. `mount(picture, stay)` is called if there is a new picture. */
  async load(signal, mount) {
    do {
      const refusal = await this.#loadPicture(signal, mount);
      this.refusal = refusal ?? (await this.#loadAnswer(signal));
      if (refusal) return;
    } while (this.picture.version !== this.version);
  }

  async #ask(route, body, signal) {
    const reply = await ask(route, body, signal);
    this.version = reply.version ?? this.version;
    return reply;
  }

  /** This and the next two return the server's refusal, if there is one. */
  async #loadPicture(signal, mount) {
    const { steps, around, size } = this.view;
    const [key, old] = [JSON.stringify([steps, around, size]), this.picture];
    if (old?.key === key && old.version === this.version) return undefined;
    const reply = await this.#ask("picture", { steps, around, size }, signal);
    if (reply.error) return reply;
    this.picture = new Picture({ ...reply, key });
    // An answer's numbers go by the order of the states, which a new model may have changed.
    const states = (picture, name) => JSON.stringify(picture.nodes.get(name)?.states);
    const same = ([name]) => states(old, name) === states(this.picture, name);
    const kept = (answer) =>
      answer && { ...answer, posteriors: new Map([...answer.posteriors].filter(same)), strategy: undefined };
    [this.answer, this.before] = [kept(this.answer), kept(this.before)];
    mount(this.picture, old?.key === key);
    return undefined;
  }

  async #loadAnswer(signal) {
    let refusal = await this.#query(this.case(new Map()), signal);
    this.unfit = mapOf(refusal?.unfit);
    if (this.unfit.size) refusal = await this.#query(this.case(), signal);
    // A link or a new model may bring findings that have no answer, and then the bars show those for none.
    if (refusal?.version && this.answer.version !== this.picture.version) {
      await this.#query({ evidence: {}, do: {}, steps: this.view.steps }, signal);
    }
    return refusal;
  }

  async #query(asked, signal) {
    const { view, picture } = this;
    const targets = picture.shown.length === picture.nodes.size ? undefined : [...picture.shown];
    if (picture.nodes.has(view.target) && !picture.monitors.has(view.target)) targets.push(view.target);
    const reply = await this.#ask("query", { ...asked, targets }, signal);
    if (this.version !== picture.version) return undefined; // the model has changed, and `load` starts again
    if (reply.error) return reply;
    const key = JSON.stringify([asked.evidence, asked.do, reply.version]);
    const [posteriors, observed, intervened] = [reply.posteriors, reply.observed, reply.intervened].map(
      mapOf,
    );
    if (key !== this.answer.key) this.before = this.answer;
    this.answer = { ...reply, posteriors, observed, intervened, key, case: asked, findings: view.findings };
    return undefined;
  }
}
