# shellcheck shell=bash
# Helpers that other scripts source: a scratch folder, throwaway Vaults, repositories with
# state, and assertions.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
vault_pid=
# The process ids of the servers that run until the script ends.
servers=()

stop_vault() {
  [ -n "$vault_pid" ] || return 0
  kill "$vault_pid" 2>/dev/null || true
  wait "$vault_pid" 2>/dev/null || true
  vault_pid=
}

# Leaves the current Vault running until the script ends.
keep_vault() {
  servers+=("$vault_pid")
  vault_pid=
}
trap 'stop_vault; for vault_pid in "${servers[@]}"; do stop_vault; done; rm -rf "$work"' EXIT

# Builds Countersign with the cargo profile $1, and installs the tools that the other arguments
# name. Unsets every variable that could point this shell at a real Vault, state or forge.
prepare() {
  local profile=$1 name
  shift
  "$root/scripts/tools" "$@"
  cargo build --locked --profile "$profile" --manifest-path "$root/Cargo.toml"
  PATH=${CARGO_TARGET_DIR:-$root/target}/${profile/dev/debug}:$root/.tools/bin:$PATH
  for name in $(compgen -e); do
    case $name in VAULT_* | BAO_* | STRONGHOLD_* | COUNTERSIGN_* | GITHUB_* | GITLAB_* | GITEA_* | CI_* | TF_* | GIT_*) unset "$name" ;; esac
  done
  COUNTERSIGN_STATE_KEY=$(countersign keygen)
  export COUNTERSIGN_STATE_KEY COUNTERSIGN_CACHE_DIR=$work/cache TF_CLI_CONFIG_FILE=$root/.tools/tofurc
  export CHECKPOINT_DISABLE=1 GIT_CONFIG_GLOBAL=$work/gitconfig USER=demo
  printf '[user]\nname = demo\nemail = demo@localhost\n[init]\ndefaultBranch = main\n' >"$GIT_CONFIG_GLOBAL"
}

# Starts an empty in-memory Vault on a free loopback port, after stopping the previous one.
start_vault() {
  local _
  stop_vault
  export VAULT_TOKEN=throwaway-root-token
  for _ in 1 2 3 4 5; do
    export VAULT_ADDR=http://127.0.0.1:$((20000 + RANDOM % 10000))
    vault server -dev -dev-no-store-token -dev-root-token-id="$VAULT_TOKEN" \
      -dev-listen-address="${VAULT_ADDR#http://}" >"$work/vault.log" 2>&1 &
    vault_pid=$!
    for _ in $(seq 300); do
      if grep -q 'Development mode should NOT' "$work/vault.log"; then return; fi
      kill -0 "$vault_pid" 2>/dev/null || break
      sleep 0.1
    done
    stop_vault
  done
  cat "$work/vault.log" >&2
  return 1
}

# Makes the current folder a repository with a bare remote beside it.
commit_to_new_repository() {
  rm -rf .git "$PWD.git"
  git init --quiet --bare "$PWD.git"
  git init --quiet
  git remote add origin "file://$PWD.git"
  git add --all
  git commit --quiet --message 'Start'
  git push --quiet origin main
}

# Does that for a project without environments, and gives it Git state.
create_repository() {
  printf 'state:\n  store: git\n' >countersign.yaml
  commit_to_new_repository
  countersign state init
}

fail() {
  printf 'scripts/%s: %s\n' "${0##*/}" "$1" >&2
  shift
  [ $# -eq 0 ] || printf '%s\n' "$@" >&2
  exit 1
}

pass() { printf 'ok: %s\n' "$1"; }

# Fails with the message $1 and a diff, unless the text $3 is the expected $2.
same() {
  local difference
  difference=$(diff -u --label expected --label found <(echo "$2") <(echo "$3")) || fail "$1" "$difference"
}

# Runs a command that must exit with $1. Its stdout is left in $out and its stderr in $err.
exits() {
  local expected=$1 status=0
  shift
  out=$("$@" 2>"$work/stderr" </dev/null) || status=$?
  err=$(<"$work/stderr")
  [ "$status" -eq "$expected" ] || fail "'$*' exited with $status, not $expected" "$out" "$err"
}

field() { jq --raw-output --sort-keys "$@" <<<"$out"; }
