# One apply creates a cluster, installs whenready on it, and ends with a ClusterIssuer there and a value read back.
# So that it needs no download, it delivers a stand-in for cert-manager's CRD.

terraform {
  required_providers {
    helm       = { source = "hashicorp/helm" }
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

variable "image_repository" {
  description = "An image that the new cluster can pull."
  type        = string
}

variable "commands" {
  description = "They create and delete a cluster, whose kubeconfig is the file $KUBECONFIG."
  type        = object({ create = string, delete = string })
  default = {
    create = "kind create cluster --name whenready"
    delete = "kind delete cluster --name whenready"
  }
}

# Stands for google_container_cluster and its like: its address and credentials are unknown until it exists.
resource "terraform_data" "cluster" {
  input = { kubeconfig = abspath("${path.module}/kubeconfig"), commands = var.commands }

  provisioner "local-exec" {
    command     = self.input.commands.create
    environment = { KUBECONFIG = self.input.kubeconfig }
  }

  provisioner "local-exec" {
    when        = destroy
    command     = self.input.commands.delete
    environment = { KUBECONFIG = self.input.kubeconfig }
  }
}

provider "kubernetes" {
  config_path = terraform_data.cluster.output.kubeconfig
}

provider "helm" {
  kubernetes = { config_path = terraform_data.cluster.output.kubeconfig }
}

module "whenready" {
  source           = "../../modules/single-cluster"
  image_repository = var.image_repository
}

module "manifests" {
  source = "../../modules/manifests"
  name   = "issuers"
  target = module.whenready.target
  wait   = true
  manifests = {
    crds = { yaml = file("${path.module}/../local/crd.yaml") }
    issuers = {
      yaml = file("${path.module}/../issuer.yaml")
      outputs = {
        configMapName = "facts"
        values = [{
          name  = "apiAddress"
          from  = { apiVersion = "v1", kind = "Service", namespace = "default", name = "kubernetes" }
          value = "self.spec.clusterIP"
        }]
      }
    }
  }
}

data "kubernetes_config_map_v1" "facts" {
  metadata {
    name      = "facts"
    namespace = module.whenready.target.namespace
  }
  depends_on = [module.manifests]
}

output "api_address" {
  description = "The address of the API server inside the cluster."
  value       = data.kubernetes_config_map_v1.facts.data["apiAddress"]
}
