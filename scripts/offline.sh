#!/usr/bin/env bash
# Runs a command in a network namespace of its own, which has loopback and nothing else.
set -euo pipefail
for program in unshare ip; do
  command -v "$program" >/dev/null || {
    echo "This needs Linux, with $program from util-linux and iproute2." >&2
    exit 1
  }
done
# shellcheck disable=SC2016
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
