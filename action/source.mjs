// Describes the source that came with the action: its version, and a digest that identifies it.

import { createHash } from "node:crypto";
import { existsSync, readFileSync, readdirSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { Failure } from "./log.mjs";

export const ROOT = resolve(dirname(fileURLToPath(import.meta.url)), "..");

/** Every file and folder that the binary is built from. */
const COMPILED = ["Cargo.lock", "Cargo.toml", "gitlab-ci-template.yml", "src"];

/**
 * @param {Uint8Array | string} data
 * @returns {string}
 */
export function sha256(data) {
  return createHash("sha256").update(data).digest("hex");
}

/**
 * @returns {{version: string, digest: string}}
 */
export function describeSource() {
  const missing = COMPILED.find((path) => !existsSync(join(ROOT, path)));
  if (missing) {
    throw new Failure(`${ROOT} lacks ${missing}. Copy all of Countersign's repository there, or set the input \`binary\`.`);
  }
  const version = /^version = "(.+)"$/m.exec(read("Cargo.toml"))?.[1];
  if (!version) {
    throw new Failure(`${join(ROOT, "Cargo.toml")} names no version. Restore that file, or set the input \`binary\`.`);
  }
  const listing = COMPILED.flatMap(filesAt).map((path) => `${sha256(read(path))} ${path}\n`);
  return { version, digest: sha256(listing.join("")) };
}

/**
 * @param {string} path Relative to ROOT, with `/` on every system.
 * @returns {string[]}
 */
function filesAt(path) {
  if (!statSync(join(ROOT, path)).isDirectory()) {
    return [path];
  }
  return readdirSync(join(ROOT, path))
    .sort()
    .flatMap((name) => filesAt(`${path}/${name}`));
}

/**
 * Reads a file with CRLF changed to LF, so that a checkout with Windows line endings has the same
 * digest.
 * @param {string} path
 * @returns {string}
 */
function read(path) {
  return readFileSync(join(ROOT, path), "latin1").replaceAll("\r\n", "\n");
}
