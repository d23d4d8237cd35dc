# The whenready operator and its CRDs.

terraform {
  required_providers {
    helm = { source = "hashicorp/helm", version = ">= 3.0" }
  }
}

variable "image_repository" {
  description = "Where you pushed the image."
  type        = string
}

variable "image_tag" {
  description = "The image's tag."
  type        = string
  default     = "0.1.0"
}

variable "namespace" {
  description = "The operator's own namespace. Keep targets and manifests in another."
  type        = string
  default     = "whenready"
}

variable "values" {
  description = "More values for the chart."
  type        = any
  default     = {}
}

resource "helm_release" "operator" {
  name             = "whenready"
  chart            = "${path.module}/../../../charts/whenready"
  namespace        = var.namespace
  create_namespace = true
  values = [
    jsonencode({ image = { repository = var.image_repository, tag = var.image_tag } }),
    jsonencode(var.values),
  ]
}

output "installation" {
  description = "Pass it to the other modules. They then come after the operator, and go before it."
  value       = { image = "${var.image_repository}:${var.image_tag}", namespace = var.namespace }
  depends_on  = [helm_release.operator]
}
