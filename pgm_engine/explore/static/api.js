// Calls to the server, which does all the inference.

const GONE = "The server does not answer. Is pgm explore still running?";

/** A route's reply. A refusal is a reply too, and has an `error`. An aborted call throws. */
export async function ask(route, body, signal) {
  const post = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const reply = await fetch(`api/${route}`, { ...(body && post), cache: "no-store", signal })
    .then((response) => response.json())
    .catch(() => ({ error: GONE }));
  signal?.throwIfAborted();
  return reply;
}

/** Wraps a job so that each call aborts the one before. So a stale reply can never be shown. */
export function latest(job) {
  let controller;
  return async (...given) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    try {
      await job(signal, ...given);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
}
