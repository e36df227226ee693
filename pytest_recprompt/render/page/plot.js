
// Naming the points of the plot of scores against cost.

for (const plot of all(".plot")) {
  const NEAR = 6; // pixels, within which one mark hides another
  const points = all(".point", plot);
  const readout = document.querySelector(".readout");
  const hint = readout.textContent;
  const held = () => points.find((point) => point.dataset.name === state().get("point"));
  const hold = (point) => choose({ point: point?.dataset.name }, plot, { replace: true });

  function centre(point) {
    const { x, y, width, height } = point.getBoundingClientRect();
    return { x: x + width / 2, y: y + height / 2 };
  }
  const distance = (point, to) => Math.hypot(centre(point).x - to.x, centre(point).y - to.y);
  const nearest = (event) => points.reduce((a, b) => (distance(b, event) < distance(a, event) ? b : a));

  function name(point) {
    for (const other of points) other.classList.toggle("chosen", other === point);
    if (!point) return readout.replaceChildren(hint);
    const close = points.filter((other) => other !== point && distance(other, centre(point)) < NEAR);
    readout.replaceChildren(
      element("b", "", point.ariaLabel),
      ...close.map((other) => element("div", "", `Also here: ${other.ariaLabel}`)),
    );
  }

  // Each label takes the first free place beside its point, the frontier's before the others.
  function label() {
    const room = plot.getBoundingClientRect();
    const around = ({ x, y }, by) => new DOMRect(x - by, y - by, 2 * by, 2 * by);
    const centres = points.map(centre);
    const taken = centres.map((at) => around(at, 5));
    const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    for (const point of new Set([...all(".frontier", plot).reverse(), ...points])) {
      const [text, { x, y }] = [point.lastChild, centre(point)];
      // A label that stands as near to another mark would seem to be that one's.
      const others = centres.filter((at) => Math.hypot(at.x - x, at.y - y) > NEAR).map((at) => around(at, 10));
      text.hidden = false;
      const { width, height } = text.getBoundingClientRect();
      const place = [-height / 2, -height - 2, 2]
        .flatMap((down) => [8, -8 - width].map((right) => new DOMRect(x + right, y + down, width, height)))
        .filter((box) => box.left > room.left && box.right < room.right)
        .find((box) => !taken.some((area) => overlap(area, box)) && !others.some((area) => overlap(area, box)));
      text.hidden = !place;
      if (!place) continue;
      taken.push(place);
      text.style.translate = `${place.x - x}px ${place.y - y}px`;
    }
  }

  // The nearest mark answers, and not the one that happens to be drawn on top.
  plot.addEventListener("pointermove", (event) => held() || name(nearest(event)));
  plot.addEventListener("pointerleave", () => name(held()));
  plot.addEventListener("click", (event) => {
    const point = points.includes(event.target) ? event.target : nearest(event);
    hold(point === held() ? undefined : point);
    name(point);
  });
  views.push(() => name(held()));
  points.forEach((point, place) => {
    point.addEventListener("focus", () => {
      for (const other of points) other.tabIndex = other === point ? 0 : -1;
      name(point);
    });
    point.addEventListener("keydown", (event) => {
      const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
      if (!step || event.altKey || event.metaKey) return;
      event.preventDefault();
      points.at((place + step) % points.length).focus();
    });
  });
  new ResizeObserver(label).observe(plot);
}
