// The view lives in the address, after the #, as in #e.xray=yes&do.smoke=no&target=lung.

const WORDS = ["target", "state", "around"];
const NUMBERS = ["size", "steps"];

/** `findings` maps a name to its `value`, and whether it is `set` by an intervention. */
export function readAddress() {
  const view = { findings: new Map() };
  for (const [key, value] of new URLSearchParams(location.hash.slice(1))) {
    const [, kind, name] = /^(e|do)\.(.*)$/s.exec(key) ?? [];
    if (kind) view.findings.set(name, { value, set: kind === "do" });
    else if (WORDS.includes(key)) view[key] = value;
    else if (NUMBERS.includes(key) && /^[1-9]\d{0,5}$/.test(value)) view[key] = Number(value);
  }
  return view;
}

/** Adds a step to the history, so that Back undoes it. */
export function writeAddress(view) {
  const pairs = new URLSearchParams();
  for (const [name, { value, set }] of view.findings) pairs.append(`${set ? "do" : "e"}.${name}`, value);
  for (const key of [...WORDS, ...NUMBERS]) if (view[key] !== undefined) pairs.append(key, view[key]);
  const fragment = String(pairs);
  if (fragment !== location.hash.slice(1)) history.pushState(null, "", `#${fragment}`);
}
