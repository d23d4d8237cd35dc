#!/usr/bin/env bash
# Unpacks Debian 13's etcd 3.5 into .tools, and prints the path of the program. Nothing is installed on the system.
# conda-forge has only etcd 3.4, with which an API server cannot serve consistent reads from its watch cache.
set -euo pipefail

folder=$(cd "$(dirname "$0")/.." && pwd)/.tools/etcd-debian
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

if [ ! -e "$folder/complete" ]; then
  if ! command -v apt-get >/dev/null || [ ! -e "$keyring" ]; then
    echo "This needs apt-get and the package debian-archive-keyring." >&2
    exit 1
  fi
  rm -rf "$folder"
  mkdir -p "$folder"/apt/{lists/partial,sources.d}
  cd "$folder/apt"
  echo "deb [signed-by=$keyring] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >sources.list
  private=(
    -o Dir::Etc::sourcelist="$PWD/sources.list" -o Dir::Etc::sourceparts="$PWD/sources.d"
    -o Dir::State::lists="$PWD/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$PWD"
    -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)"
  )
  apt-get "${private[@]}" update -qq --error-on=any >&2
  apt-get "${private[@]}" download -qq etcd-server >&2
  dpkg --extract etcd-server_*.deb "$folder"
  cd "$folder"
  rm -rf apt
  # It needs glibc 2.34.
  usr/bin/etcd --version >/dev/null
  touch complete
fi
echo "$folder/usr/bin/etcd"
