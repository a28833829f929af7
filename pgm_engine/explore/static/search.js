// Finding a node by its name, its label or its description.

import { byId, make, show } from "./dom.js";

const MOST_MATCHES = 10;
const fold = (text) => (text ?? "").normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** `nodes()` gives the model's nodes, and `choose(name)` is called with the one that is picked. */
export function setUpSearch(nodes, choose) {
  const [input, list] = [byId("search"), byId("matches")];
  let [matches, active] = [[], 0];

  function render() {
    const option = ({ name, title, description }, k) => {
      const onpointerdown = (event) => (event.preventDefault(), pick(k));
      const more = make("span.muted", {}, "  ", title === name ? description : name);
      return make(
        "li",
        { id: `match-${k}`, role: "option", "aria-selected": `${k === active}`, onpointerdown },
        title,
        more,
      );
    };
    show(
      list,
      matches.map(option),
      input.value && !matches.length && make("li.muted", {}, "No node matches."),
    );
    input.setAttribute("aria-expanded", !list.hidden);
    input.setAttribute("aria-activedescendant", matches.length ? `match-${active}` : "");
  }

  function search(text) {
    input.value = text;
    [matches, active] = [text.trim() ? best(nodes(), fold(text.trim())) : [], 0];
    render();
  }

  function pick(k) {
    const { name } = matches[k];
    search("");
    choose(name);
  }

  input.addEventListener("input", () => search(input.value));
  input.addEventListener("blur", () => search(""));
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: matches.length - 1, Enter: 0 }[event.key];
    if (step === undefined || !matches.length) return;
    event.preventDefault();
    active = (active + step) % matches.length;
    if (event.key === "Enter") pick(active);
    else render();
  });
}

/** Whole names first, then their beginnings, then their parts, and then descriptions. */
function best(nodes, text) {
  const rank = ({ name, title, description }) => {
    const names = [fold(name), fold(title)];
    const tests = [(x) => x === text, (x) => x.startsWith(text), (x) => x.includes(text)];
    return [...tests.map((test) => names.some(test)), fold(description).includes(text)].indexOf(true);
  };
  const ranked = [...nodes].map((node) => [rank(node), node]).filter(([k]) => k >= 0);
  return ranked
    .sort((a, b) => a[0] - b[0])
    .slice(0, MOST_MATCHES)
    .map(([, node]) => node);
}
