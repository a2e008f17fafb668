// What this browser tab has reviewed. It survives a reload, and is not shared with other tabs.
import { reactive, watch } from "../shared/dom.js";

const KEY = "review";

const stored = JSON.parse(sessionStorage.getItem(KEY));
// A duplicated tab starts with a copy of the storage. The first tab is still open, so the copy must be a new reviewer.
const isOwn = stored?.hasLeft;

export const session = reactive(
  isOwn
    ? stored
    : { reviewer: crypto.getRandomValues(new Uint32Array(2)).join("-"), current: null, skipped: [], decided: [] },
);

function store(hasLeft) {
  sessionStorage.setItem(KEY, JSON.stringify({ ...session, hasLeft }));
}

watch(session, () => store(false), { immediate: true });
addEventListener("pagehide", () => store(true));
