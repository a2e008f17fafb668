// Two texts side by side, with their differences marked. By default, the second text is the closest match.
import { component, h, watch } from "../shared/dom.js";
import { card, marked } from "../shared/parts.js";
import { loaded, note, useRequest } from "../shared/requests.js";
import { param } from "../shared/router.js";
import { articleLink } from "./lists.js";

function draw({ ids, texts, is_cut: isCut }) {
  const side = (id, place) =>
    h("div.stack", h("h3", id === null ? "Your text" : articleLink(id, id)), h("p.prose", marked(texts[place])));
  const isSame = texts.every((runs) => runs.length === 1 && !runs[0][1]);
  return card(
    "Side by side",
    isSame && note("They differ in no more than case, width and spacing."),
    isCut && note("Only the start of so long a text is compared here."),
    h("div.halves", ids.map(side)),
  );
}

// `query` names the first text, and `matches` is the path of its list of matches.
export const SideBySide = component(["query", "matches"], (props) => {
  const closest = useRequest(() => [`page/${props.matches}`, { ...props.query, size: 1 }]);
  const other = () => param("other") || (!closest.isLoading && closest.data?.rows[0]?.id);
  const request = useRequest(() => other() && ["page/differences", { ...props.query, other: other() }]);
  watch(
    () => param("other"),
    () => document.querySelector('[aria-label="Side by side"]')?.scrollIntoView({ block: "nearest" }),
  );
  return () => loaded(request, draw);
});
