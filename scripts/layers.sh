#!/usr/bin/env bash
# Checks that each module imports only from its own layer and the layers above it, as src/lib.rs lists them.
set -euo pipefail
cd "$(dirname "$0")/.."

PURE_LAYER=2
status=0

# Prints "MODULE LAYER" for each module.
layers() { awk '/^\/\/ Layer:/ { layer++ } /^mod / { sub(";", "", $2); print $2, layer }' src/lib.rs; }

# Prints a file as one line, without its comments, its strings and its unit tests.
code() { sed -e '/^#\[cfg(test)\]/,$d' -e 's|^ *//.*||' -e 's/"[^"]*"//g' "$1" | tr '\n' ' '; }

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

while read -r module layer; do
  while read -r file; do
    for import in $(imports "$file" || true); do
      if [ "$(layers | awk -v name="$import" '$1 == name { print $2 }')" -gt "$layer" ]; then
        echo "$file: $module must not import $import, which is in a later layer" >&2
        status=1
      fi
    done
    if [ "$layer" -le "$PURE_LAYER" ]; then
      forbid "$file" '\basync\b|(Instant|Timestamp|SystemTime)::now|kube::[^;]*\b(Api|Client)\b' "pure code must not be async, read a clock or use a client"
    fi
    if [ "$module" = engine ]; then
      forbid "$file" '\b(Delivery|ManagedManifest|ClusterTarget)\b' "the engine must not know the management cluster's resources"
    fi
    forbid "$file" 'std::(time::Instant|(time::)?\{[^;]*Instant)' "use tokio's Instant, so that tests can run on virtual time"
  done < <(find src -path "src/$module.rs" -o -path "src/$module/*.rs" ! -name tests.rs)
done < <(layers)
exit "$status"
