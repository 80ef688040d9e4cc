// Turns the action's inputs into arguments and variables, and runs Countersign.

import process from "node:process";

import { input } from "./inputs.mjs";
import { install } from "./install.mjs";
import { Failure, annotate } from "./log.mjs";
import { run } from "./run.mjs";

/** @type {Record<string, string>} */
const VARIABLES = {
  environment: "COUNTERSIGN_ENV",
  rehearse: "COUNTERSIGN_REHEARSE",
  token: "GITHUB_TOKEN",
  "state-token": "COUNTERSIGN_STATE_TOKEN",
  "teams-token": "COUNTERSIGN_TEAMS_TOKEN",
  "state-key": "COUNTERSIGN_STATE_KEY",
  "plan-key": "COUNTERSIGN_PLAN_KEY",
  "tofu-version": "COUNTERSIGN_TOFU_VERSION",
  "tofu-sha256": "COUNTERSIGN_TOFU_SHA256",
  "tofu-mirror": "COUNTERSIGN_TOFU_RELEASES",
};

/**
 * @returns {Promise<number>} The exit code.
 */
async function main() {
  const binary = input("binary") || (await install());
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("INPUT_")));
  const suffix = input("environment") && `_${input("environment").replace(/[-.]/g, "_").toUpperCase()}`;
  for (const [name, variable] of Object.entries(VARIABLES)) {
    if (input(name)) {
      env[name.endsWith("-key") ? variable + suffix : variable] = input(name);
    }
  }
  const args = ["-C", input("directory") || ".", ...(input("command") || "ci").split(/\s+/)];
  if (input("target")) {
    args.push(`--target=${input("target")}`);
  }
  return run(binary, args, { env }, "Cannot start Countersign. Check the input `binary`.");
}

try {
  process.exitCode = await main();
} catch (error) {
  if (!(error instanceof Failure)) {
    throw error;
  }
  annotate("error", error.message);
  process.exitCode = 1;
}
