#!/usr/bin/env bash
# Builds the image for this machine's architecture, without a container engine. It needs Linux.
# The image is left in target/image as an OCI archive, and is pushed if IMAGE is set, with the logins of `docker login`.
# Usage: [IMAGE=REGISTRY/whenready:TAG] scripts/image.sh [files]    With `files`, it stops after target/image/root.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(uname -s)" != Linux ]; then
  echo "The image holds Linux programs, so build it on Linux, or with: docker build ." >&2
  exit 1
fi
target=${CARGO_TARGET_DIR:-target}
out=$target/image
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
case $(uname -m) in
  aarch64) architecture=arm64 loader=/lib/ld-linux-aarch64.so.1 ;;
  *) architecture=amd64 loader=/lib64/ld-linux-x86-64.so.2 ;;
esac

cargo rustc --release --locked --bin whenready -- -C target-feature=+crt-static
rm -rf "$out"
umask 022
install -D "$target/release/whenready" "$out/root/whenready"
install "$(scripts/tools.sh helm)/helm" "$(scripts/tools.sh kustomize)/kustomize" "$out/root"
# Kustomize does not start without it.
install -D "$loader" "$out/root$loader"
install -D -m 644 "$(scripts/tools.sh helm)/../ssl/cacert.pem" "$out/root/etc/ssl/certs/ca-certificates.crt"
if [ "${1:-}" = files ]; then exit 0; fi

# Stores standard input under its digest, and prints its descriptor without the braces.
blob() {
  local digest
  cat >"$out/blob"
  digest=$(sha256sum "$out/blob" | cut -d' ' -f1)
  echo "\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$digest\", \"size\": $(stat -c %s "$out/blob")"
  mv "$out/blob" "$out/layout/blobs/sha256/$digest"
}

# Nothing in it depends on the time or on the user, so the same files give the same digest.
archive() {
  tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --directory "$1" .
}

mkdir -p "$out/layout/blobs/sha256"
layer=$(archive "$out/root" | gzip --no-name | blob layer.v1.tar+gzip)
unpacked=$(archive "$out/root" | sha256sum | cut -d' ' -f1)
config=$(
  blob config.v1+json <<EOF
{
  "architecture": "$architecture",
  "os": "linux",
  "config": {
    "Env": ["WHENREADY_HELM=/helm", "WHENREADY_KUSTOMIZE=/kustomize"],
    "User": "65532:65532",
    "Entrypoint": ["/whenready"],
    "Cmd": ["run"]
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$unpacked"]}
}
EOF
)
manifest=$(
  blob manifest.v1+json <<EOF
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": {$config}, "layers": [{$layer}]}
EOF
)
name="\"io.containerd.image.name\": \"localhost/whenready:$version\", \"org.opencontainers.image.ref.name\": \"$version\""
echo "{\"schemaVersion\": 2, \"manifests\": [{$manifest, \"annotations\": {$name}}]}" >"$out/layout/index.json"
echo '{"imageLayoutVersion": "1.0.0"}' >"$out/layout/oci-layout"
archive "$out/layout" >"$out/whenready.tar"
echo "$out/whenready.tar"

if [ -n "${IMAGE:-}" ]; then
  "$(scripts/tools.sh registry)/crane" push "$out/layout" "$IMAGE"
fi
