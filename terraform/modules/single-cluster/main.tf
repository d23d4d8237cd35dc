# The operator, and a ClusterTarget for the cluster that it runs in. That cluster may be created in the same run.

terraform {
  required_providers {
    helm       = { source = "hashicorp/helm", version = ">= 3.0" }
    kubernetes = { source = "hashicorp/kubernetes", version = ">= 2.37" }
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

variable "operator_namespace" {
  description = "The operator's own namespace."
  type        = string
  default     = "whenready"
}

variable "values" {
  description = "More values for the operator's chart."
  type        = any
  default     = {}
}

variable "namespace" {
  description = "The namespace that this module creates for the target and its manifests. Whoever can write there gets `cluster_role`."
  type        = string
  default     = "bootstrap"
}

variable "cluster_role" {
  description = "The ClusterRole with which the manifests are applied."
  type        = string
  default     = "cluster-admin"
}

variable "name" {
  description = "The ClusterTarget's name, of at most 36 characters."
  type        = string
  default     = "local"
}

variable "labels" {
  description = "For target selectors."
  type        = map(string)
  default     = {}
}

variable "spec" {
  description = "More of the ClusterTarget's spec, such as `variables`."
  type        = any
  default     = {}
}

resource "kubernetes_namespace_v1" "target" {
  metadata { name = var.namespace }
}

resource "kubernetes_service_account_v1" "deployer" {
  metadata {
    name      = "deployer"
    namespace = kubernetes_namespace_v1.target.metadata[0].name
  }
}

resource "kubernetes_cluster_role_binding_v1" "deployer" {
  metadata { name = "whenready-deployer:${var.namespace}" }
  role_ref {
    api_group = "rbac.authorization.k8s.io"
    kind      = "ClusterRole"
    name      = var.cluster_role
  }
  subject {
    kind      = "ServiceAccount"
    name      = kubernetes_service_account_v1.deployer.metadata[0].name
    namespace = kubernetes_service_account_v1.deployer.metadata[0].namespace
  }
}

module "operator" {
  source           = "../operator"
  image_repository = var.image_repository
  image_tag        = var.image_tag
  namespace        = var.operator_namespace
  values = merge(var.values, {
    localTargetNamespaces = setunion(try(var.values.localTargetNamespaces, []), [kubernetes_namespace_v1.target.metadata[0].name])
  })
}

resource "helm_release" "target" {
  name      = "whenready-target-${var.name}"
  chart     = "${path.module}/../../../charts/whenready-resources"
  namespace = var.namespace
  values = [jsonencode({
    targets = {
      (var.name) = merge(var.spec, {
        labels = var.labels
        local  = { serviceAccountName = kubernetes_service_account_v1.deployer.metadata[0].name }
      })
    }
  })]
  # On destroy, the manifests and the target go while the operator still runs and the account still has its role.
  depends_on = [module.operator, kubernetes_cluster_role_binding_v1.deployer]
}

output "target" {
  description = "Pass it to the manifests module. Its manifests then go before the operator does."
  value = {
    name      = var.name
    namespace = var.namespace
    revision  = parseint(substr(sha256(jsonencode([var.spec, var.labels])), 0, 7), 16)
    operator  = module.operator.installation
  }
  depends_on = [helm_release.target]
}
