// The first and the last day of the audience.
import { h } from "../shared/dom.js";
import { field } from "../shared/parts.js";
import { go, param } from "../shared/router.js";
import { days } from "./audience.js";

export function dayFields(sketched) {
  function dayField(label, name) {
    // While a year is being typed, the field reports the years 2, 20 and 202.
    const onChange = ({ target }) => target.value >= "1000" && go({ [name]: target.value });
    return field(
      label,
      h("input", { type: "date", value: param(name), min: sketched[0], max: sketched.at(-1), onChange }),
    );
  }
  return [dayField("From", "from"), dayField("To", "to")];
}

export function rangeProblem(sketched) {
  const { from, to } = days();
  if (from > to) {
    return "From is after To. Change one of them.";
  }
  const isSketched = sketched.some((day) => from <= day && day <= to);
  return isSketched
    ? null
    : `None of these days is sketched. The first is ${sketched[0]}, and the last ${sketched.at(-1)}.`;
}
