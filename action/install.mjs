// Gets the Countersign binary. It downloads the release that was built from the action's own source
// if there is one, and otherwise builds that source.

import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";

import { EXECUTABLE, build } from "./build.mjs";
import * as cache from "./cache.mjs";
import { Unavailable } from "./download.mjs";
import { input } from "./inputs.mjs";
import { Failure, annotate } from "./log.mjs";
import { BINARIES, CHECKSUMS, SOURCE, openRelease, text } from "./release.mjs";
import { describeSource, sha256 } from "./source.mjs";

/**
 * @returns {Promise<string>} The binary's path.
 */
export async function install() {
  const { version, digest } = describeSource();
  const tag = `v${version}`;
  const pinned = input("sha256").toLowerCase();
  if (pinned && !/^[0-9a-f]{64}$/.test(pinned)) {
    throw new Failure(`The input \`sha256\` is not a checksum. Copy its 64 digits from the release's ${CHECKSUMS}.`);
  }
  const temp = process.env["RUNNER_TEMP"] || tmpdir();
  mkdirSync(temp, { recursive: true });
  const scratch = mkdtempSync(join(temp, "countersign-"));
  let bytes;
  try {
    bytes = await released(tag, digest, pinned);
  } catch (error) {
    if (!(error instanceof Unavailable)) {
      throw error;
    }
    const reason = `Cannot use release ${tag}: ${error.message}.`;
    if (pinned) {
      throw new Failure(`${reason} Make it available, or remove the input \`sha256\` to allow a build from source.`);
    }
    annotate("notice", `${reason} Using a build of the action's source instead.`);
    bytes = await built(digest, scratch);
  }
  // Run a private copy of the checked bytes, never the cache's file, which other jobs can write.
  const path = join(scratch, EXECUTABLE);
  writeFileSync(path, bytes, { mode: 0o700 });
  return path;
}

/**
 * @param {string} tag
 * @param {string} digest The digest of the action's source.
 * @param {string} pinned The checksum that the workflow demands, if any.
 * @returns {Promise<Uint8Array>}
 */
async function released(tag, digest, pinned) {
  const platform = `${process.platform} ${process.arch}`;
  const name = BINARIES[platform];
  if (!name) {
    throw new Unavailable(`there is no binary for ${platform}`);
  }
  const release = await openRelease(tag);
  const expected = pinned || (await publishedChecksum(release, name, digest));
  const cached = cache.restore(expected);
  if (cached && sha256(cached) === expected) {
    return cached;
  }
  const bytes = await release(name);
  if (sha256(bytes) !== expected) {
    throw new Failure(
      `${name} of release ${tag} does not match its checksum, so it was not run. ` +
        `Check the release and the input \`sha256\`, or set the input \`binary\`.`,
    );
  }
  cache.save(expected, bytes);
  return bytes;
}

/**
 * @param {import("./release.mjs").Release} release
 * @param {string} name
 * @param {string} digest The digest of the action's source.
 * @returns {Promise<string>}
 */
async function publishedChecksum(release, name, digest) {
  // The version number is not enough: commits after a release still carry its number.
  if (text(await release(SOURCE)) !== digest) {
    throw new Unavailable("it was built from other source than this action's");
  }
  const lines = text(await release(CHECKSUMS)).matchAll(/^([0-9a-f]{64}) [ *](.+)$/gm);
  const sum = [...lines].find((line) => line[2] === name)?.[1];
  if (!sum) {
    throw new Unavailable(`${CHECKSUMS} does not list ${name}`);
  }
  return sum;
}

/**
 * @param {string} digest The digest of the action's source.
 * @param {string} scratch
 * @returns {Promise<Uint8Array>}
 */
async function built(digest, scratch) {
  const key = `built-${process.platform}-${process.arch}-${digest}`;
  const cached = cache.restore(key);
  if (cached) {
    return cached;
  }
  const bytes = await build(scratch);
  cache.save(key, bytes);
  return bytes;
}
