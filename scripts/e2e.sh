#!/usr/bin/env bash
# Runs tests/e2e, with a real node, in namespaces that end with it. It needs root, and Debian or Ubuntu.
set -euo pipefail
cd "$(dirname "$0")/.."

prepare() {
  if [ "$(id -u)" != 0 ]; then
    echo "A node needs root. Try: sudo --preserve-env env \"PATH=\$PATH\" make e2e" >&2
    exit 1
  fi
  for set_name in test argocd e2e registry; do scripts/tools.sh "$set_name" >/dev/null; done

  command -v ip >/dev/null || { apt-get update -qq && apt-get install -y -qq iproute2; }
  # Unpacked, not installed: no service starts on this machine.
  if [ ! -e .tools/node/complete ]; then
    mkdir -p .tools/node
    apt-get update -qq
    (cd .tools/node && apt-get download -qq containerd runc containernetworking-plugins netavark)
    for package in .tools/node/*.deb; do dpkg --extract "$package" .tools/node; done
    touch .tools/node/complete
  fi

  if [ ! -e .tools/registry/complete ]; then
    mkdir -p .tools/registry
    apt-get update -qq
    (cd .tools/registry && apt-get download -qq docker-registry && dpkg --extract ./*.deb . && touch complete)
  fi

  IMAGE='' scripts/image.sh
  mkdir -p .tools/image
  echo 'fn main() { loop { std::thread::park() } }' | rustc -C target-feature=+crt-static -o .tools/image/pause -
  cargo test --locked --test e2e --no-run
}

# Whatever the node writes stays in these namespaces, and its only addresses are loopback and 10.96.0.1.
isolate() {
  ip link set lo up
  ip address add 10.96.0.1/32 dev lo
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /var/lib
  mount -t tmpfs tmpfs /var/log
  findmnt --raw --noheadings --submounts --output TARGET /sys | xargs -n 1 mount -o remount,bind,ro
  for tree in fs kernel vm; do mount --bind -o ro "/proc/sys/$tree" "/proc/sys/$tree"; done
  # The kubelet insists on these values, so it is shown copies.
  while read -r setting value; do
    copy=$(mktemp -p /run)
    echo "$value" >"$copy"
    mount --bind "$copy" "/proc/sys/$setting"
  done <<<$'kernel/panic 10\nkernel/panic_on_oops 1\nvm/overcommit_memory 1'
  mount --make-rshared /
}

if [ $$ = 1 ]; then
  isolate
  TMPDIR=/run cargo test --locked --offline --test e2e -- "$@"
else
  prepare
  exec unshare --net --mount --pid --ipc --uts --fork --kill-child --mount-proc --propagation private scripts/e2e.sh "$@"
fi
