#!/usr/bin/env bash
# Installs a set of pinned tools from conda-forge into .tools, once, and prints the folder of its programs.
# Usage: scripts/tools.sh [test|helm|helm3|kustomize|git|gitea|registry|cosign2|cosign3|sops|prometheus|lint|argocd|e2e|clouds]
set -euo pipefail

set_name=${1:-test}
# The renderer relies on details of this version. The image gets it from here too.
helm="kubernetes-helm=4.2.0"
case $set_name in
  helm) packages=("$helm" ca-certificates) ;;
  helm3) packages=(kubernetes-helm=3.19.0) ;;
  # The image gets this one from here too.
  kustomize) packages=(kustomize=5.8.1) ;;
  git) packages=(git=2.51.0 openssh=10.2p1) ;;
  gitea) packages=(gitea=1.25.5) ;;
  cosign2) packages=(cosign=2.6.0) ;;
  cosign3) packages=(cosign=3.0.4) ;;
  registry) packages=(crane=0.21.6) ;;
  sops) packages=(go-sops=3.13.1 age=1.3.1) ;;
  test)
    kubernetes=${KUBERNETES_VERSION:-1.34.3}
    packages=("kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" etcd=3.4.16 "$helm" flux=2.8.8 openssl=3.6.5)
    ;;
  prometheus) packages=(prometheus=2.34.0) ;;
  argocd) packages=(argocd-cli=3.4.3 redis-server) ;;
  e2e)
    packages=(kubernetes-helm=3.19.0 terraform=1.15.5 terraform-provider-kubernetes=3.1.0 terraform-provider-helm=3.1.2 buildah=1.43.0)
    ;;
  clouds)
    packages=(terraform=1.15.5 terraform-provider-{kubernetes=3.1.0,helm=3.1.2,aws=6.46.0,google=7.33.0,azurerm=4.74.0})
    ;;
  lint) packages=(shellcheck=0.11.0 actionlint=1.7.12 biome=2.4.10 terraform=1.15.5) ;;
  *)
    echo "unknown set of tools: $set_name" >&2
    exit 2
    ;;
esac

root=$(cd "$(dirname "$0")/.." && pwd)/.tools
prefix=$root/$set_name-$(echo "${packages[*]}" | cksum | cut -d' ' -f1)

find_installer() {
  local name platform
  for name in micromamba mamba conda "$root/micromamba"; do
    command -v "$name" && return
  done
  case $(uname -sm) in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    "Darwin x86_64") platform=osx-64 ;;
    "Darwin arm64") platform=osx-arm64 ;;
    *) return 1 ;;
  esac
  curl --fail --silent --show-error --location --output "$root/micromamba.part" \
    "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-$platform" || return 1
  chmod +x "$root/micromamba.part"
  mv "$root/micromamba.part" "$root/micromamba"
  echo "$root/micromamba"
}

give_up() {
  echo "$1" >&2
  echo "Install micromamba and try again, or set KUBEBUILDER_ASSETS to a folder with ${packages[*]}." >&2
  exit 1
}

if [ ! -e "$prefix/complete" ]; then
  mkdir -p "$root"
  echo "Installing ${packages[*]} into .tools" >&2
  installer=$(find_installer) || give_up "Cannot find or download micromamba."
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 ||
    give_up "Cannot install the tools from conda-forge."
  touch "$prefix/complete"
fi
if [ "$set_name" = test ] && [ ! -e "$prefix/tried-newer-etcd" ]; then
  if newer=$("$root/../scripts/etcd.sh"); then
    ln -sf "$newer" "$prefix/bin/etcd"
  else
    echo "Cannot get etcd 3.5, so the API servers run without their watch cache. To try again, delete .tools." >&2
  fi
  touch "$prefix/tried-newer-etcd"
fi
echo "$prefix/bin"
