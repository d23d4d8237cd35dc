apiVersion: v2
name: whenready-resources
description: ClusterTargets and ManagedManifests from values, for tools that cannot plan custom resources
type: application
version: 0.1.0
appVersion: 0.1.0
annotations:
  licenses: Apache-2.0
