// Runs a program. No shell is involved.

import { spawn } from "node:child_process";
import process from "node:process";

import { Failure } from "./log.mjs";

/**
 * Runs `program` until it exits. The runner's signals are forwarded to it, so that Countersign can
 * save its state when the job is cancelled.
 * @param {string} program
 * @param {string[]} args
 * @param {{env: NodeJS.ProcessEnv, cwd?: string}} options
 * @param {string} nextStep What to do if the program cannot be started.
 * @returns {Promise<number>} The exit code.
 */
export function run(program, args, options, nextStep) {
  return new Promise((done, fail) => {
    const child = spawn(program, args, { ...options, stdio: ["ignore", "inherit", "inherit"] });
    /** @param {NodeJS.Signals} signal */
    const passOn = (signal) => child.kill(signal);
    process.on("SIGINT", passOn).on("SIGTERM", passOn);
    child.on("error", () => fail(new Failure(nextStep)));
    child.on("close", (code) => {
      process.off("SIGINT", passOn).off("SIGTERM", passOn);
      done(code ?? 1);
    });
  });
}
