// The dialog in which a number is typed, or one of many states is picked.

import { byId, fill, make } from "./dom.js";

/** Calls `enter` with [name, finding] for each of the node's columns. A finding is undefined to withdraw it. */
export function openEntry(node, findings, canIntervene, enter) {
  const [dialog, names] = [byId("entry"), node.columns.length ? node.columns : [node.name]];
  const picked = node.discrete && !node.cuts.length;
  const fields = names.map((name) => {
    const options = picked && node.states.map((label) => make("option", { value: label }, label));
    const field = picked
      ? make("select", { size: 10 }, options)
      : make("input", { type: "number", step: "any" });
    const value = findings.get(name)?.value ?? "";
    if (picked || Number.isFinite(Number(value))) field.value = value;
    return field;
  });
  const words = (name) => (node.columns.length ? name : picked ? "State" : "Value");
  byId("entry-title").textContent = node.title;
  fill(
    byId("entry-fields"),
    names.map((name, k) => make("label", {}, words(name), fields[k])),
  );
  byId("entry-kind").hidden = !canIntervene;
  byId("entry-set").checked = names.some((name) => findings.get(name)?.set);
  byId("entry-withdraw").hidden = !names.some((name) => findings.has(name));
  dialog.onsubmit = ({ submitter }) => {
    const finding = ({ value }) =>
      submitter.value === "apply" && value ? { value, set: byId("entry-set").checked } : undefined;
    if (submitter.value) enter(names.map((name, k) => [name, finding(fields[k])]));
  };
  dialog.showModal();
  fields[0].select?.();
}
