// Tells the worker host when the page begins to read an answer's body. Chromium reports no end of one that nobody reads,
// so only those that are read can be waited for.

import { defineProperty, tellHost, wrap } from "./link.js";

/** @type {Parameters<typeof wrap>[2]} */
function noteReading(original) {
  tellHost({ reads: true });
  return original();
}

for (const name of ["arrayBuffer", "blob", "bytes", "formData", "json", "text", "textStream"])
  if (name in Response.prototype) wrap(Response.prototype, name, noteReading);

const bodyProperty = /** @type {PropertyDescriptor} */ (Object.getOwnPropertyDescriptor(Response.prototype, "body"));
wrap(bodyProperty, "get", noteReading);
defineProperty(Response.prototype, "body", bodyProperty);
