apiVersion: v2
name: whenready
description: An operator that applies manifests to other clusters the moment they can take them
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [operator, terraform, cluster-api, multi-cluster]
annotations:
  licenses: Apache-2.0
