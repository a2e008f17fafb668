// The places near some stops, or along the way between them.
import { column, DataTable, numberColumn } from "../shared/data-table.js";
import { component, computed, h, shallowRef, watch } from "../shared/dom.js";
import { facetPickers } from "../shared/facets.js";
import { counted, heading, metres, whole } from "../shared/format.js";
import { MapView } from "../shared/map-view.js";
import { button, card, checkField, field, textField } from "../shared/parts.js";
import { loaded, note, useRequest } from "../shared/requests.js";
import { go, param, params, replace } from "../shared/router.js";
import { TextInput } from "../shared/text-input.js";
import { StopsInput, stopText, typedStops } from "./stops-input.js";

const MOST_MAPPED = 5000;
const MOST_PINS = 200;
const DEFAULT_RADIUS = "500";

function routeQuery() {
  return param("route") ? { route: param("route") } : { stop: typedStops() };
}

function hasStops() {
  return Boolean(param("route") || typedStops().length);
}

function placesQuery() {
  const filters = { pick: params("pick"), words: param("words"), where: param("where") };
  return { ...routeQuery(), radius: param("radius", DEFAULT_RADIUS), along: param("along"), ...filters };
}

function mapPoint(place, label) {
  return { lat: place.lat, lng: place.lon, label: `${place[label] ?? place.id} · ${metres(place.distance_m)}` };
}

function whyEmpty({ unfiltered }) {
  if (unfiltered) {
    return `The filters leave none of the ${counted(unfiltered, "place")} within this radius. Remove a filter.`;
  }
  return param("where")
    ? "No place within this radius meets the condition in SQL."
    : "No place is within this radius. Make it larger.";
}

export const NearbyView = component([], () => {
  const example = useRequest(() => ["nearby/example"]);
  const stops = useRequest(() => example.data && hasStops() && ["page/route", routeQuery()]);
  const mapped = useRequest(
    () => example.data && hasStops() && ["page/places", { ...placesQuery(), size: MOST_MAPPED }],
  );
  const places = computed(() => mapped.data?.rows.map((place) => mapPoint(place, mapped.data.label)));
  const focus = shallowRef(null);
  // Once open, the field stays open, even while it is emptied to type another condition.
  const hasSql = computed((had) => had || Boolean(param("where")));
  const show = (point) => {
    focus.value = point;
  };

  watch(
    () => example.data,
    (place) => place && !hasStops() && replace({ stops: stopText(place.lat, place.lon) }),
    { once: true },
  );

  function map() {
    const points = stops.data?.stops ?? [];
    const isAlong = Boolean(param("along"));
    return h(MapView, {
      // A new file gets a new map, which first shows the whole route.
      key: param("route"),
      places: places.value,
      pins: points.length <= MOST_PINS ? points.map(([lat, lng], place) => ({ lat, lng, text: place + 1 })) : [],
      lines:
        isAlong || points.length > MOST_PINS ? stops.data?.lines.map((line) => line.map((stop) => points[stop])) : [],
      radius: Number(param("radius", DEFAULT_RADIUS)),
      focus: focus.value,
      onPick: param("route") ? null : ({ lat, lng }) => go({ stops: [...typedStops(), stopText(lat, lng)].join("\n") }),
    });
  }

  function columns({ kept, label }) {
    const stop = (place) => {
      const [lat, lng] = stops.data?.stops[place.stop] ?? [place.lat, place.lon];
      return button(whole(place.stop + 1), () => show({ lat, lng, zoom: 15 }), {
        class: "link",
        title: "Show this stop",
      });
    };
    return [
      column("Place", (place) =>
        button(place[label] ?? place.id, () => show(mapPoint(place, label)), { class: "link" }),
      ),
      ...kept.filter((name) => name !== label).map((name) => column(heading(name), name)),
      numberColumn("Distance", (place) => metres(place.distance_m)),
      numberColumn("Stop", stop),
    ];
  }

  function controls() {
    const radius = h(TextInput, {
      type: "number",
      min: 0,
      step: "any",
      value: param("radius", DEFAULT_RADIUS),
      onSettle: (text) => text && replace({ radius: text }),
    });
    return card(
      "Stops",
      h(StopsInput, { onTyped: () => show({ isAll: true }) }),
      field("Radius in metres", radius),
      checkField("Also along the way between stops", "along"),
      textField("Words in a place", "words", { type: "search" }),
      h(
        "details",
        { open: hasSql.value || null },
        h("summary", "Filter with SQL"),
        textField("Condition", "where", { placeholder: "name ILIKE '%café%'" }),
      ),
    );
  }

  function results() {
    if (!hasStops()) {
      return note("Type a stop, pick one on the map, or open a route file.");
    }
    return h(DataTable, {
      name: "places",
      path: "places",
      query: placesQuery(),
      columns,
      above: facetPickers,
      empty: whyEmpty,
    });
  }

  function draw() {
    const isCut = mapped.data?.total > MOST_MAPPED;
    return h(
      "div.sided",
      controls(),
      h(
        "div.stack",
        card(
          null,
          map(),
          isCut &&
            note(
              `The map has the nearest ${whole(MOST_MAPPED)} of ${whole(mapped.data.total)} places. The list has all.`,
            ),
        ),
        card("Places", results()),
      ),
    );
  }

  return () =>
    example.data || example.isLoading || example.error
      ? loaded(example, draw)
      : note("There are no places. Run `sketchlake places`.");
});
