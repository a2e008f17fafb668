// The parts of the config that the page needs, and the user's name, which is recorded with each change.
import { reactive, ref, watch } from "./dom.js";

export const settings = reactive({ tiles: null, attribution: "", sources: [] });

export const who = ref(localStorage.getItem("who") ?? "");
watch(who, (name) => localStorage.setItem("who", name), { flush: "sync" });

export function signed(body) {
  return { ...body, who: who.value.trim() || null };
}
