// The stops: typed, one on each line, or from a route file that the server has read.
import { component, h } from "../shared/dom.js";
import { button, field } from "../shared/parts.js";
import { outcomeOf, post, refreshAll, useAction } from "../shared/requests.js";
import { go, param, replace } from "../shared/router.js";
import { TextInput } from "../shared/text-input.js";

const LARGEST_FILE = 4 << 20;

export function typedStops() {
  return param("stops")
    .split("\n")
    .filter((line) => line.trim());
}

export function stopText(lat, lon) {
  return `${lat.toFixed(5)},${lon.toFixed(5)}`;
}

export const StopsInput = component(["onTyped"], (props) => {
  const opening = useAction();

  async function open(input) {
    const [file] = input.files;
    input.value = "";
    if (!file.size || file.size > LARGEST_FILE) {
      throw new Error(`${file.name} is ${file.size ? "over 4 MB. Give it to `sketchlake nearby --stops`" : "empty"}.`);
    }
    const { route } = await post("page/route", file, { name: file.name });
    go({ route, file: file.name, along: /\.(gpx|kml)$/i.test(file.name) ? "1" : param("along") });
    refreshAll();
  }

  function onSettle(stops) {
    replace({ stops });
    props.onTyped();
  }

  return () =>
    h(
      "div.stack",
      param("route")
        ? h(
            "p.row.spread",
            h("b", param("file")),
            button("Close the file", () => go({ route: null, file: null })),
          )
        : field(
            "Latitude and longitude, one stop on each line",
            h(TextInput, { lines: 4, value: param("stops"), onSettle }),
          ),
      field(
        "Route file: GPX, KML, GeoJSON, CSV or Excel",
        h("input", { type: "file", onChange: ({ target }) => target.files.length && opening.run(() => open(target)) }),
      ),
      outcomeOf(opening),
    );
});
