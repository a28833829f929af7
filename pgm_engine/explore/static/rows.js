// The picture's rows as buttons, for the pointer and the keyboard. Tab stops at just one of them.

const ROWS = ".heading, .state, .moments, .entry";

/** `press(row, shift)` is called for a click, Enter or Space, and `reveal(row)` when the keyboard gets there. */
export function listen(frame, press, reveal) {
  frame.addEventListener("click", (event) => {
    const row = event.target.closest(ROWS);
    if (row) press(row, event.shiftKey);
  });
  frame.addEventListener("focusin", ({ target }) => {
    if (!target.matches(ROWS)) return;
    frame.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    target.setAttribute("tabindex", 0);
  });
  frame.addEventListener("keyup", ({ key, target }) => key === "Tab" && reveal(target));
  frame.addEventListener("keydown", (event) => {
    const row = event.target.closest(ROWS);
    if (!row || event.altKey || event.ctrlKey || event.metaKey) return;
    const next = neighbour(frame, row, event.key);
    if (next) {
      next.focus({ preventScroll: true });
      reveal(next);
    } else if (event.key === "Enter" || event.key === " ") press(row, event.shiftKey);
    else return;
    event.preventDefault();
  });
}

/** Put a new picture's nodes in reading order, and make their rows buttons. */
export function prepare(svg) {
  const place = (node) => {
    const { e: x, f: y } = node.transform.baseVal[0].matrix;
    return [Math.round((y + node.querySelector(".box").height.baseVal.value / 2) / 40), x];
  };
  const nodes = [...svg.querySelectorAll(".node")].map((node) => [...place(node), node]);
  svg.append(...nodes.sort((a, b) => a[0] - b[0] || a[1] - b[1]).map(([, , node]) => node));
  svg.querySelectorAll(ROWS).forEach((row, k) => {
    row.setAttribute("role", "button");
    row.setAttribute("tabindex", k ? -1 : 0);
  });
}

function neighbour(frame, row, key) {
  const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[key];
  if (!step) return undefined;
  const byNode = key === "ArrowLeft" || key === "ArrowRight";
  const rows = [...frame.querySelectorAll(byNode ? ".heading" : ROWS)];
  return rows.at(
    (rows.indexOf(byNode ? row.parentNode.querySelector(".heading") : row) + step) % rows.length,
  );
}
