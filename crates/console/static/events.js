// What the manager has done, and failed to do.

import { ago, badge, empty, muted, number, table } from "./parts.js";

export function eventsTable(events) {
  const row = ({ at, object, message, count, isFailure }) => [
    ago(at),
    isFailure ? badge("unwell", "Failed") : badge("ready", "Done"),
    object,
    [message, count > 1 && muted(`${number(count)} times`)],
  ];
  return events.length > 0
    ? table("Events", ["When", "Result", "Object", "Step"], events.map(row))
    : empty("No events", "The manager has done nothing here lately.");
}
