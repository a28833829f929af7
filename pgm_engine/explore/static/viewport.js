// Zoom and pan, by wheel, drag and pinch.

const [LEAST_SCALE, MOST_SCALE, MOST_FITTED, LEGIBLE] = [0.01, 4, 1.4, 0.9];
const DRAG_PIXELS = 5;
const TOOLS_PIXELS = 40; // the buttons along the bottom

export class Viewport {
  /** (x, y) is the point of the picture that lies in the middle of the frame. */
  constructor(frame) {
    Object.assign(this, { frame, x: 0, y: 0, scale: 1, fitted: true, pointers: new Map() });
    new ResizeObserver(() => this.svg && (this.fitted ? this.fit() : this.apply())).observe(frame);
    frame.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    frame.addEventListener(
      "pointerdown",
      (event) => event.button || this.pointers.set(event.pointerId, event),
    );
    addEventListener("pointermove", (event) => this.move(event));
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, (event) => this.release(event));
  }

  /** Show another SVG. With `stay`, keep the place that the user has chosen. */
  show(svg, stay) {
    const { x, y, width, height } = svg.viewBox.baseVal;
    Object.assign(this, { svg, whole: { x, y, width, height } });
    this.frame.replaceChildren(svg);
    if (stay && !this.fitted) this.apply();
    else this.fit();
  }

  fit() {
    const { x, y, width, height } = this.whole;
    const room = Math.min(this.frame.clientWidth / width, (this.frame.clientHeight - TOOLS_PIXELS) / height);
    const scale = Math.min(Math.max(room, LEAST_SCALE), MOST_FITTED);
    this.go({ x: x + width / 2, y: y + (height + TOOLS_PIXELS / scale) / 2, scale, fitted: true });
  }

  /** The point under the pointer stays there. */
  zoom(factor, pointer) {
    const scale = Math.min(Math.max(this.scale * factor, LEAST_SCALE), MOST_SCALE);
    const [dx, dy] = pointer ? this.offset(pointer.clientX, pointer.clientY) : [0, 0];
    const shift = 1 / this.scale - 1 / scale;
    this.go({ x: this.x + dx * shift, y: this.y + dy * shift, scale });
  }

  /** Bring an element into the middle, unless it is in sight and large enough to read. */
  reveal(element) {
    const [box, frame] = [element.getBoundingClientRect(), this.frame.getBoundingClientRect()];
    const inside =
      box.left >= frame.left &&
      box.right <= frame.right &&
      box.top >= frame.top &&
      box.bottom <= frame.bottom;
    if (inside && this.scale >= LEGIBLE * 0.7) return;
    const [dx, dy] = this.offset(box.x + box.width / 2, box.y + box.height / 2);
    this.go({
      x: this.x + dx / this.scale,
      y: this.y + dy / this.scale,
      scale: Math.max(this.scale, LEGIBLE),
    });
  }

  wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoom(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), event); // a touchpad's pinch sets ctrlKey
  }

  move(event) {
    const last = this.pointers.get(event.pointerId);
    if (!last || !this.svg) return;
    if (!this.svg.matches(".dragged") && distance(event, last) < DRAG_PIXELS) return;
    this.svg.classList.add("dragged");
    this.frame.setPointerCapture(event.pointerId); // so that the drag does not end in a click on a state
    this.pointers.set(event.pointerId, event);
    const other = [...this.pointers.values()].find((pointer) => pointer !== event);
    if (other) return this.zoom(distance(event, other) / (distance(last, other) || 1), other);
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    this.go({ x: this.x - dx / this.scale, y: this.y - dy / this.scale });
  }

  release(event) {
    this.pointers.delete(event.pointerId);
    if (!this.pointers.size) this.svg?.classList.remove("dragged");
  }

  offset(clientX, clientY) {
    const { x, y, width, height } = this.frame.getBoundingClientRect();
    return [clientX - x - width / 2, clientY - y - height / 2];
  }

  go(place) {
    Object.assign(this, { fitted: false }, place);
    this.apply();
  }

  apply() {
    const [width, height] = [this.frame.clientWidth / this.scale, this.frame.clientHeight / this.scale];
    this.svg?.setAttribute("viewBox", `${this.x - width / 2} ${this.y - height / 2} ${width} ${height}`);
  }
}

const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
