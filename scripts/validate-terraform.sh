#!/usr/bin/env bash
# Runs `terraform validate` on the examples whose providers are on conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(scripts/tools.sh clouds)
# A copy keeps Terraform's lock files out of the checkout.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R terraform "$copy"
touch "$copy/terraformrc"
export CHECKPOINT_DISABLE=1 TF_CLI_CONFIG_FILE=$copy/terraformrc
for example in aks eks gke; do
  echo "terraform/examples/$example"
  "$tools/terraform" -chdir="$copy/terraform/examples/$example" init -plugin-dir="$tools/../plugins" >/dev/null
  "$tools/terraform" -chdir="$copy/terraform/examples/$example" validate -no-color
done
