# ManagedManifests. Neither their cluster nor their kinds need to exist at plan time.

terraform {
  required_providers {
    helm = { source = "hashicorp/helm", version = ">= 3.0" }
  }
}

variable "name" {
  description = "The Helm release's name."
  type        = string
}

variable "target" {
  description = "The target module's `target`. Null if each manifest has its own `targetRef` or `targetSelector`."
  type        = object({ name = string, namespace = string, revision = number, operator = object({ image = string, namespace = optional(string) }) })
  default     = null
}

variable "operator" {
  description = "The operator module's `installation`. Default: the target's."
  type        = object({ image = string, namespace = optional(string) })
  default     = null
}

variable "namespace" {
  description = "The namespace in the management cluster. Default: the target's, or `default`."
  type        = string
  default     = null
}

variable "manifests" {
  description = "Each ManagedManifest's spec, under its name. They are in the state, so refer to Secrets rather than list them."
  type        = any
}

variable "wait" {
  description = "Block the apply until the manifests are Ready. It needs the operator's image."
  type        = bool
  default     = false
}

variable "wait_stage" {
  description = "With `wait`: block only until this stage of each manifest's rollout has passed, such as the last one before an approval."
  type        = string
  default     = null
}

variable "image_pull_secrets" {
  description = "With `wait`: the names of the Secrets, in the manifests' namespace, that pull the operator's image."
  type        = list(string)
  default     = []
}

variable "timeout" {
  description = "How many seconds to wait, for Ready and for a deletion. Keep it above `deletionTimeout`."
  type        = number
  default     = 600
}

locals {
  # A changed target may mean a new cluster, or new values. This makes Helm upgrade, and so wait, again.
  annotations = var.wait && var.target != null ? { "whenready.dev/target-revision" = tostring(var.target.revision) } : {}
}

resource "helm_release" "manifests" {
  name      = var.name
  chart     = "${path.module}/../../../charts/whenready-resources"
  namespace = coalesce(var.namespace, try(var.target.namespace, "default"))
  # The Job gives up first, so that its log names the blocker.
  timeout = var.timeout + 60
  values = [jsonencode({
    manifests = {
      for name, spec in var.manifests : name => merge(
        var.target == null || can(spec.targetSelector) ? {} : { targetRef = { name = var.target.name } },
        spec,
        { annotations = merge(try(spec.annotations, {}), local.annotations) },
      )
    }
    wait = merge(var.wait_stage == null ? {} : { stage = var.wait_stage }, {
      enabled = var.wait
      timeout = "${var.timeout}s"
      image   = try(var.operator.image, var.target.operator.image, "")

      imagePullSecrets  = [for name in var.image_pull_secrets : { name = name }]
      operatorNamespace = try(coalesce(var.operator.namespace), coalesce(var.target.operator.namespace), "")
    })
  })]
}
