// Downloads one file. Redirects are followed by hand, so that the token is sent only to the server
// that it is for.

import { URL } from "node:url";

/** Says why the release cannot be used. The message contains no URL, as a URL may be signed. */
export class Unavailable extends Error {}

const MAX_REDIRECTS = 5;
const TIMEOUT_MS = 300_000;

/**
 * @param {string} what The file's name in error messages.
 * @param {URL} start
 * @param {{accept?: string, token?: string}} [options]
 * @returns {Promise<Uint8Array>}
 */
export async function download(what, start, { accept = "*/*", token = "" } = {}) {
  const signal = globalThis.AbortSignal.timeout(TIMEOUT_MS);
  let url = start;
  try {
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const headers = { accept, "user-agent": "countersign", ...(token && { authorization: `Bearer ${token}` }) };
      const response = await globalThis.fetch(url, { headers, redirect: "manual", signal });
      if (response.status === 200) {
        return new Uint8Array(await response.arrayBuffer());
      }
      await response.body?.cancel();
      const location = response.headers.get("location");
      if (!location || response.status < 300 || response.status > 399) {
        throw new Unavailable(`the request for ${what} got HTTP ${response.status}`);
      }
      url = new URL(location, url);
      if (url.protocol !== "https:" && url.protocol !== start.protocol) {
        throw new Unavailable(`the request for ${what} was redirected away from HTTPS`);
      }
      if (url.origin !== start.origin) {
        token = "";
      }
    }
  } catch (error) {
    if (error instanceof Unavailable) {
      throw error;
    }
    // Report only the error's code or name: Node's messages can quote a header or a URL.
    const { name, cause } = /** @type {{name: string, cause?: {code?: string}}} */ (error);
    throw new Unavailable(`the request for ${what} failed (${cause?.code ?? name})`);
  }
  throw new Unavailable(`the request for ${what} was redirected too often`);
}
