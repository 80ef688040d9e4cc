// Caches binaries in the runner's tool cache. A pull request's job can write there, so a job that
// has the state key does not use the cache.

import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";

import { holdsStateKey } from "./inputs.mjs";
import { annotate } from "./log.mjs";

/**
 * @returns {string | undefined} The cache's folder, or undefined if this job must not use one.
 */
function folder() {
  const tools = process.env["RUNNER_TOOL_CACHE"];
  return tools && !holdsStateKey() ? join(tools, "countersign") : undefined;
}

/**
 * @param {string} key
 * @returns {Uint8Array | undefined}
 */
export function restore(key) {
  const dir = folder();
  try {
    return dir ? readFileSync(join(dir, key)) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {string} key
 * @param {Uint8Array} bytes
 */
export function save(key, bytes) {
  const dir = folder();
  if (!dir) {
    return;
  }
  // Write under a temporary name and rename, so that another job never reads half a file.
  const partial = join(dir, randomUUID());
  try {
    mkdirSync(dir, { recursive: true });
    writeFileSync(partial, bytes);
    renameSync(partial, join(dir, key));
  } catch {
    annotate("notice", `Cannot write to ${dir}, so the binary is not cached. Check that folder's permissions.`);
  }
}
