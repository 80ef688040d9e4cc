// Reports notices and errors to the runner, as annotations.

import process from "node:process";

/** An error that fails the step. Its message says what to do next, and contains no secret. */
export class Failure extends Error {}

/**
 * @param {"notice" | "error"} level
 * @param {string} message
 */
export function annotate(level, message) {
  const text = message.replace(/[%\r\n]/g, encodeURIComponent);
  process.stdout.write(`::${level} title=Countersign::${text}\n`);
}
