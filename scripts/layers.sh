#!/usr/bin/env bash
# Checks that each module imports only from those that src/lib.rs lists above it.
set -euo pipefail
cd "$(dirname "$0")/.."

status=0

# Prints a file as one line, without its comments, its strings and its test modules.
code() {
  sed -E -e '/^#\[cfg\(test\)\]$/ { N; /mod [a-z_]+ \{$/ { :test' -e 'N; /\n\}$/! b test' -e 'd; }; }' \
    -e 's|^ *//.*||' -e 's/"[^"]*"//g' "$1" | tr '\n' ' '
}

# Prints the top-level modules that a file names: after `crate::`, or first in a branch of `use crate::{…}`.
imports() {
  code "$1" | grep -oE 'crate::(\{[^;]*|[a-z_]+)' |
    sed -E -e 's/^crate::\{?//' -e ':inner' -e 's/\{[^{}]*\}//' -e 't inner' | tr ',' '\n' | grep -oE '^ *[a-z_]+' | tr -d ' ' | sort -u
}

forbid() {
  if code "$1" | grep -E "$2" >/dev/null; then
    echo "$1: $3" >&2
    status=1
  fi
}

client='kube::(\{[^;]*\b)?(Api|Client)\b'
allowed=" "
while read -r module; do
  allowed="$allowed$module "
  while read -r file; do
    for import in $(imports "$file" || true); do
      if [[ "$allowed" != *" $import "* ]]; then
        echo "$file: $module must not import $import, which is below it" >&2
        status=1
      fi
    done
    case "$module" in
      api | text | object | health | manifest)
        forbid "$file" "\\basync\\b|(Instant|Timestamp|SystemTime)::now|$client" "pure code must not be async, read a clock or use a client"
        ;;
      engine)
        forbid "$file" '\b(Delivery|ManagedManifest|ClusterTarget)\b' "the engine must not know the management cluster's resources"
        forbid "$file" '\b(Hook|hooks?\b|hook_)' "the engine must not know of hooks"
        ;;
      helm | delivery) forbid "$file" "$client" "$module must not have a client for the management cluster" ;;
    esac
    forbid "$file" 'std::(time::Instant|(time::)?\{[^;]*Instant)' "use tokio's Instant, so that tests can run on virtual time"
  done < <(find src -path "src/$module.rs" -o -path "src/$module/*.rs" ! -name tests.rs)
done < <(sed -n 's/^mod \(.*\);$/\1/p' src/lib.rs)
exit "$status"
