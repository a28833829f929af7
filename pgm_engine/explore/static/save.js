// Saving the picture as it stands, and other files.

import { make } from "./dom.js";

const STYLED = ".box, .heading .hit, .bar, .arc, .arc *";
const PROPERTIES = ["fill", "stroke", "stroke-width", "stroke-dasharray"];
const MOST_PIXELS = 8000;

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The whole picture, with the colours that the page's style sheet gives it. */
export function asSvg(svg, { x, y, width, height }) {
  const copy = svg.cloneNode(true);
  const originals = svg.querySelectorAll(STYLED);
  copy.querySelectorAll(STYLED).forEach((element, k) => {
    const style = getComputedStyle(originals[k]);
    for (const name of PROPERTIES) element.setAttribute(name, style.getPropertyValue(name));
  });
  for (const row of copy.querySelectorAll("[tabindex]")) row.removeAttribute("tabindex");
  for (const prompt of copy.querySelectorAll(".entry")) prompt.remove();
  const frame = { viewBox: `${x} ${y} ${width} ${height}`, width, height };
  for (const [name, value] of Object.entries(frame)) copy.setAttribute(name, value);
  return new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" });
}

export async function asPng(svg, whole) {
  const image = make("img", { src: URL.createObjectURL(asSvg(svg, whole)) });
  await image.decode();
  const scale = Math.min(2, MOST_PIXELS / Math.max(whole.width, whole.height));
  const [width, height] = [Math.ceil(scale * whole.width), Math.ceil(scale * whole.height)];
  const canvas = make("canvas", { width, height });
  const pen = canvas.getContext("2d");
  pen.fillStyle = "white";
  pen.fillRect(0, 0, width, height);
  pen.drawImage(image, 0, 0, width, height);
  URL.revokeObjectURL(image.src);
  return new Promise((resolve) => canvas.toBlob(resolve));
}
