// Numbers as words, as drawing/style.py has them.

/** One decimal, without rounding a possible event to 0 or an uncertain one to 100. */
export function percent(p) {
  if (p <= 0 || p >= 1 - 1e-13) return `${Math.round(100 * p)}%`;
  return p < 0.0005 ? "<0.1%" : p >= 0.9995 ? ">99.9%" : `${(100 * p).toFixed(1)}%`;
}

export function number(x, figures = 4) {
  const size = Math.abs(x);
  const digits = size >= 10 ** figures ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: figures };
  const plain = !size || (size >= 1e-4 && size < 1e12);
  return (plain ? (x + 0).toLocaleString("en", digits) : x.toExponential(1)).replace("-", "−");
}

export const signed = (x, figures) => (x > 0 ? "+" : "") + number(x, figures);

export const listed = (words) => new Intl.ListFormat("en").format(words);

/** The server's messages are written to follow a colon. */
export const sentence = (message) => message[0].toUpperCase() + message.slice(1).replace(/(?<![.?])$/, ".");
