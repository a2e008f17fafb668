// A map that needs no network: points at their true positions, with a scale, that can be dragged and zoomed.
import { h, metres } from "./ui.js";

const DEGREE = 111195, WIDTH = 640;

// A point is {lat, lon, kind, label, text, radius}. `onPick` gets the latitude and longitude of a click.
export default function map(points, { height = 420, path = [], onPick } = {}) {
  const [origin] = points;
  const across = DEGREE * Math.max(Math.cos((origin.lat * Math.PI) / 180), 0.01);
  const wrap = (lon) => ((lon + 540) % 360) - 180;
  const flat = ({ lat, lon }) => [wrap(lon - origin.lon) * across, (origin.lat - lat) * DEGREE];
  const ends = (axis) => points.flatMap((point) => [-1, 1].map((side) => flat(point)[axis] + side * (point.radius ?? 0)));
  const [[west, east], [north, south]] = [0, 1].map((axis) => [Math.min(...ends(axis)), Math.max(...ends(axis))]);
  let centre = [(west + east) / 2, (north + south) / 2];
  let scale = Math.max((east - west) / (WIDTH - 80), (south - north) / (height - 80), 0.4); // metres a unit
  let dragged = 0;
  const canvas = h("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": "Map" });
  const shown = (point) => flat(point).map((value, axis) => (value - centre[axis]) / scale + [WIDTH, height][axis] / 2);

  function draw() {
    const step = 10 ** Math.floor(Math.log10(scale * 160));
    const length = step * [5, 2, 1].find((times) => step * times <= scale * 160);
    const mark = (point) => {
      const [cx, cy] = shown(point);
      return h("g", point.radius && h("circle.reach", { cx, cy, r: point.radius / scale }),
        h(`circle.${point.kind}`, { cx, cy, r: point.text ? 10 : 4 }, h("title", point.label)),
        point.text && h("text.pin", { x: cx, y: cy + 4 }, point.text));
    };
    canvas.replaceChildren(
      h("polyline.way", { points: path.map(shown).join(" ") }),
      ...points.filter((point) => !point.text).map(mark),
      ...points.filter((point) => point.text).map(mark),
      h("line.scale", { x1: 16, x2: 16 + length / scale, y1: height - 14, y2: height - 14 }),
      h("text", { x: 16, y: height - 22 }, metres(length)),
    );
  }

  const unit = () => WIDTH / canvas.getBoundingClientRect().width;
  const zoom = (factor) => ((scale = Math.min(Math.max(scale * factor, 0.05), 60000)), draw());
  canvas.addEventListener("pointerdown", () => (dragged = 0));
  canvas.addEventListener("pointermove", ({ buttons, movementX, movementY }) => {
    if (!buttons) return;
    dragged += Math.hypot(movementX, movementY);
    centre = centre.map((value, axis) => value - [movementX, movementY][axis] * unit() * scale);
    draw();
  });
  canvas.addEventListener("click", ({ clientX, clientY }) => {
    const { left, top } = canvas.getBoundingClientRect();
    const [x, y] = [clientX - left, clientY - top].map((value, axis) => (value * unit() - [WIDTH, height][axis] / 2) * scale + centre[axis]);
    if (dragged < 4) onPick?.(origin.lat - y / DEGREE, wrap(origin.lon + x / across));
  });
  draw();
  return h("div.map", canvas, h("div.zoom",
    h("button", { onclick: () => zoom(0.5), "aria-label": "Zoom in" }, "+"),
    h("button", { onclick: () => zoom(2), "aria-label": "Zoom out" }, "−"),
  ));
}
