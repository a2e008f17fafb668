// A Leaflet map. `places` are clustered, `pins` carry a letter or a number, and `lines` are lists of points.
import { component, h, onMounted, onUnmounted, ref, watch } from "./dom.js";
import { button } from "./parts.js";
import { settings } from "./settings.js";

const CLOSEST_ZOOM = 19;
const FITTED_ZOOM = 17;

// Leaflet treats a string as HTML, so we give it only DOM elements.
function element(text) {
  const span = document.createElement("span");
  span.textContent = text;
  return span;
}

function icon(className, text, size) {
  return L.divIcon({ className, html: element(text), iconSize: [size, size] });
}

function clusterIcon(cluster) {
  const count = cluster.getChildCount();
  return icon("cluster", count, count < 100 ? 32 : 40);
}

function createMap(container) {
  const map = L.map(container, {
    maxZoom: CLOSEST_ZOOM,
    preferCanvas: true,
    zoomAnimation: false,
    zoomSnap: 0.5,
  }).fitWorld();
  map.attributionControl.setPrefix(false);
  L.control.scale({ imperial: false }).addTo(map);
  // Pins are drawn under the places, so that they do not hide any place.
  map.createPane("pins").style.zIndex = 550;
  if (settings.tiles) {
    const attribution = element(settings.attribution).innerHTML;
    L.tileLayer(settings.tiles, { attribution, maxZoom: CLOSEST_ZOOM, referrerPolicy: "origin" }).addTo(map);
  }
  return map;
}

// `focus` is a point to zoom to, or `{ isAll: true }`. `onPick` receives the clicked point, or the map's centre.
export const MapView = component(["places", "pins", "lines", "radius", "focus", "onPick"], (props) => {
  const container = ref(null);
  const clusters = L.markerClusterGroup({
    iconCreateFunction: clusterIcon,
    maxClusterRadius: 60,
    showCoverageOnHover: false,
    animate: false,
  });
  const overlay = L.layerGroup();
  const resizes = new ResizeObserver(() => map.invalidateSize());
  let map = null;
  let isMovedByHand = false;

  function drawPlaces() {
    const marker = (place) =>
      L.marker(place, { icon: icon("place", "", 24), title: place.label }).bindPopup(() => element(place.label));
    clusters.clearLayers();
    clusters.addLayers((props.places ?? []).map(marker));
  }

  function drawOverlay() {
    const style = { color: "#d97706", weight: 1.5, fillOpacity: 0.05, interactive: false };
    overlay.clearLayers();
    for (const line of props.lines ?? []) {
      L.polyline(line, { ...style, weight: 3 }).addTo(overlay);
    }
    for (const pin of props.pins ?? []) {
      L.marker(pin, { icon: icon("pin", pin.text, 24), pane: "pins", interactive: false, keyboard: false }).addTo(
        overlay,
      );
      if (props.radius) {
        L.circle(pin, { ...style, radius: props.radius }).addTo(overlay);
      }
    }
  }

  function showAll() {
    const points = [props.places, props.pins, props.lines?.flat()].flatMap((each) => each ?? []);
    if (points.length) {
      map.fitBounds(L.latLngBounds(points), { padding: [36, 36], maxZoom: FITTED_ZOOM, animate: false });
    }
    isMovedByHand = false;
  }

  function showFocus(point) {
    isMovedByHand = true;
    map.setView(point, Math.max(map.getZoom(), point.zoom ?? FITTED_ZOOM), { animate: false });
    if (point.label) {
      map.openPopup(element(point.label), point);
    }
    container.value.scrollIntoView({ block: "nearest" });
  }

  function pick(point) {
    isMovedByHand = true;
    props.onPick?.(point.wrap());
  }

  // The plugin opens a cluster only on a click, so the keyboard needs its own handler.
  function openByKey({ originalEvent, layer }) {
    if (originalEvent.key === "Enter") {
      clusters.fire("click", { layer });
      container.value.focus();
    }
  }

  onMounted(() => {
    map = createMap(container.value).addLayer(overlay).addLayer(clusters);
    map.on("click", (event) => pick(event.latlng));
    clusters.on("clusterkeypress", openByKey);
    resizes.observe(container.value);
    // A point that was just picked on the map must not make the map jump.
    const follow = (draw) => () => {
      draw();
      if (!isMovedByHand) {
        showAll();
      }
    };
    watch(() => JSON.stringify(props.places), follow(drawPlaces), { immediate: true });
    watch(() => JSON.stringify([props.pins, props.lines, props.radius]), follow(drawOverlay), { immediate: true });
    watch(
      () => props.focus,
      (point) => (point.isAll ? showAll() : showFocus(point)),
    );
  });
  onUnmounted(() => {
    resizes.disconnect();
    map.remove();
  });

  return () =>
    h(
      "div.map",
      h("div", {
        ref: container,
        role: "application",
        "aria-label": "Map. Arrow keys move it, and plus and minus zoom.",
      }),
      h(
        "div.row.map-buttons",
        props.onPick && button("Add a stop at the centre", () => pick(map.getCenter())),
        button("Show all", showAll),
      ),
    );
});
