// Stops, a radius, and the places near them.
import map from "./map.js";
import { afterTyping, api, card, field, h, load, metres, note, number, table } from "./ui.js";

const OWN = ["id", "distance_m", "stop", "leg", "lat", "lon", "geohash"], LIMIT = 2000;

export default async function nearby(state) {
  const example = await api("nearby/example"), shown = h("div.stack"), oninput = afterTyping(update);
  if (!example) return note("The last run of `sketchlake places` found none.");
  const stops = h("textarea", { rows: 5, oninput }, state.get("stops") || `${example.lat.toFixed(5)},${example.lon.toFixed(5)}`);
  const radius = h("input", { type: "number", min: 0, step: "any", value: state.get("radius") || 500, oninput });
  const where = h("input", { value: state.get("where"), placeholder: "name ILIKE '%café%'", oninput });
  const along = h("input", { type: "checkbox", checked: Boolean(state.get("along")) && "", onchange: update });

  function update() {
    state.set({ stops: stops.value.trim(), radius: radius.value, where: where.value, along: along.checked && "1" });
    load(shown, async () => {
      const stop = stops.value.split("\n").map((line) => line.trim()).filter(Boolean);
      if (!stop.length) return note("Add a stop as latitude and longitude, such as `59.9139,10.7522`.");
      const found = await api("nearby", { stop, radius: radius.value, where: where.value, along: along.checked, limit: LIMIT });
      const kept = Object.keys(example).filter((key) => !OWN.includes(key));
      const pins = found.stops.map(([lat, lon], place) => ({ lat, lon, kind: "stop", text: `${place + 1}`, label: stop[place], radius: +radius.value || null }));
      const places = found.places.map((place) => ({ lat: place.lat, lon: place.lon, kind: "place", label: `${place[kept[0]] ?? place.id}, ${metres(place.distance_m)}` }));
      const onPick = (lat, lon) => ((stops.value = [...stop, `${lat.toFixed(5)},${lon.toFixed(5)}`].join("\n")), update());
      return [
        card(places.length === LIMIT ? `The nearest ${number(LIMIT)} places` : `${number(places.length)} places`, map([...pins, ...places], { height: 330, path: along.checked ? pins : [], onPick })),
        card(null, table(found.places.slice(0, 200), [
          ["Id", (row) => row.id], ...kept.map((key) => [key, (row) => `${row[key] ?? ""}`]),
          ["Stop", (row) => `${row.stop + 1}`, 1], ["Distance", (row) => metres(row.distance_m), 1],
        ], "No place is that near. Widen the radius, or check that latitude comes first.")),
      ];
    });
  }

  update();
  return h("div.sided", card(null, field("Stops, one LAT,LON a line", stops), h("p.detail", "Or click the map to add one."),
    field("Radius in metres", radius), field("Condition", where), h("label.row", along, "Along the way between the stops")), shown);
}
