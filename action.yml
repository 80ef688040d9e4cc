name: Countersign
description: Plan Vault and OpenTofu changes on a pull request, and apply what was approved on merge.
branding:
  icon: check-square
  color: blue

inputs:
  command:
    description: What to run, split at white space. `ci` does what the event asks for.
    default: ci
  directory:
    description: The project's folder.
    default: .
  environment:
    description: The environment to work on, as `--env`. `state-key` and `plan-key` are then that environment's own.
  target:
    description: Only this resource, Workspace or `vault`, and what it depends on.
  rehearse:
    description: With `true`, a pull request's changes in Vault are tried on a throwaway server. The runner needs `vault` or `bao` on its PATH.
  token:
    description: The forge's token, for comments, reviews and the state branch.
    default: ${{ github.token }}
  state-token:
    description: Another token for the state branch, such as that of an App that may bypass a ruleset.
  teams-token:
    description: A token that may read the organisation's teams, if `approval.groups` names any.
  state-key:
    description: The state key. Give it only to a job on the default branch.
  plan-key:
    description: The plan key, with which a pull request plans Workspaces.
  binary:
    description: A Countersign binary to run. Without one, the action fetches the release of its own source, or builds that with cargo.
  sha256:
    description: The checksum that the released binary must have. With it, nothing is built. By default, the one published with the release.
  release-token:
    description: A token that can read the action's repository, if that is private. By default, `token`.
  release-mirror:
    description: An address that serves Countersign's releases as vVERSION/FILE, to use in place of the action's repository. It gets no token.
  tofu-version:
    description: The OpenTofu version to install, if a Workspace needs it and the runner has none.
    default: 1.11.5
  tofu-sha256:
    description: The checksum that OpenTofu's archive must have. By default, the one published with the release.
  tofu-mirror:
    description: An address with the layout of OpenTofu's release downloads, to use in their place.

outputs:
  result:
    description: One of planned, unchanged, applied, held, locked, failed, refused and skipped.
  plan-id:
    description: The plan's id, or `dev=ID prod=ID` for several environments. When changes are held, the id that releases them.
  changes:
    description: How many changes were planned, or applied.
  gated:
    description: How many changes need approval, or are held.
  matrix:
    description: With the command `graph --format matrix`, what it printed.

# A JavaScript action, because only those get the token for GitHub's artifact service.
runs:
  using: node24
  main: action/main.mjs
