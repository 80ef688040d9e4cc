// Reads the action's inputs, which the runner passes as INPUT_* variables.

import process from "node:process";

/**
 * @param {string} name
 * @returns {string} The input's value, or an empty string if it is not set.
 */
export function input(name) {
  return (process.env[`INPUT_${name.toUpperCase()}`] ?? "").trim();
}

/**
 * @returns {boolean}
 */
export function holdsStateKey() {
  return (
    Boolean(input("state-key")) ||
    Object.entries(process.env).some(([name, value]) => name.startsWith("COUNTERSIGN_STATE_KEY") && value)
  );
}
