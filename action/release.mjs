// Finds a release, on a mirror or in the action's own repository, and names its files.

import { Buffer } from "node:buffer";
import process from "node:process";
import { URL } from "node:url";

import { Unavailable, download } from "./download.mjs";
import { input } from "./inputs.mjs";
import { Failure } from "./log.mjs";

/** @typedef {(name: string) => Promise<Uint8Array>} Release Downloads a release's file. */

export const CHECKSUMS = "SHA256SUMS";
/** The file that contains the digest of the source that the release was built from. */
export const SOURCE = "SOURCE";

/** @type {Record<string, string>} */
export const BINARIES = {
  "linux x64": "countersign-x86_64-unknown-linux-musl",
  "linux arm64": "countersign-aarch64-unknown-linux-musl",
  "darwin x64": "countersign-x86_64-apple-darwin",
  "darwin arm64": "countersign-aarch64-apple-darwin",
  "win32 x64": "countersign-x86_64-pc-windows-msvc.exe",
  // Windows on Arm runs x86-64 programs.
  "win32 arm64": "countersign-x86_64-pc-windows-msvc.exe",
};

/**
 * @param {string} tag
 * @returns {Promise<Release>}
 */
export async function openRelease(tag) {
  const mirror = input("release-mirror");
  return mirror ? onMirror(mirror, tag) : inOwnRepository(tag);
}

/**
 * @param {Uint8Array} bytes
 * @returns {string}
 */
export function text(bytes) {
  return Buffer.from(bytes).toString().trim();
}

/**
 * @param {string} mirror
 * @param {string} tag
 * @returns {Release}
 */
function onMirror(mirror, tag) {
  const url = URL.canParse(mirror) ? new URL(mirror) : undefined;
  const isLocal = url?.protocol === "http:" && ["127.0.0.1", "[::1]", "localhost"].includes(url.hostname);
  if (!url || url.username || url.password || !(url.protocol === "https:" || isLocal)) {
    throw new Failure("The input `release-mirror` is not valid. Give an https:// address with no user or password.");
  }
  return (name) => download(name, new URL(`${mirror.replace(/\/+$/, "")}/${tag}/${name}`));
}

/**
 * Downloads through the API, because a private repository's download links accept no token.
 * @param {string} tag
 * @returns {Promise<Release>}
 */
async function inOwnRepository(tag) {
  const { GITHUB_ACTION_REPOSITORY: repository, GITHUB_API_URL: api } = process.env;
  if (!repository || !api) {
    throw new Unavailable("a local copy of the action has no repository to ask, and `release-mirror` is not set");
  }
  // Gitea and Forgejo can load an action from any server. On the job's own server, a repository of
  // the same name may belong to a stranger.
  if (process.env["GITEA_ACTIONS"] || process.env["FORGEJO_ACTIONS"] || /\/api\/v1\/?$/.test(api)) {
    throw new Unavailable("this runner does not say which server the action came from, and `release-mirror` is not set");
  }
  const releases = `${api.replace(/\/+$/, "")}/repos/${repository}/releases`;
  const token = input("release-token") || input("token");
  const what = `the release in ${repository} (a private one needs \`release-token\`)`;
  const reply = await download(what, new URL(`${releases}/tags/${tag}`), { accept: "application/vnd.github+json", token });
  /** @type {Map<string, number>} */
  let ids;
  try {
    /** @type {{name: string, id: number}[]} */
    const assets = JSON.parse(text(reply)).assets;
    ids = new Map(assets.map(({ name, id }) => [name, Number(id)]));
  } catch {
    throw new Unavailable(`the reply about ${repository} does not describe a release`);
  }
  return async (name) => {
    if (!ids.has(name)) {
      throw new Unavailable(`it has no file ${name}`);
    }
    return download(name, new URL(`${releases}/assets/${ids.get(name)}`), { accept: "application/octet-stream", token });
  };
}
