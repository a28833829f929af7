// Following the model file, by asking the server about it a few times a second.

import { ask } from "./api.js";
import { byId, make, paragraph, remark, show } from "./dom.js";

const POLL_MILLISECONDS = 400;

/** Calls `update` when the model has changed, or the server is back. `last` is the status before. */
export async function followFile(page, update, last) {
  const status = await ask("status");
  const { version, error } = status;
  if (error !== last?.error) {
    const fault = version
      ? [
          paragraph(make("b", {}, "The model file has an error: "), error),
          remark("The page shows the last version that could be read."),
        ]
      : paragraph(error);
    show(byId("file-notice"), error && fault);
  }
  if (version && ((page.version && version !== page.version) || (last && !last.version))) {
    page.version = version;
    update();
  }
  setTimeout(followFile, POLL_MILLISECONDS, page, update, status);
}
