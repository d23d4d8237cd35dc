# A cluster on Scaleway, with cert-manager and a ClusterIssuer on it, in one apply. Checked for format, and never run.
# Configure the providers as usual: helm and kubernetes for the management cluster, where the operator runs.

terraform {
  required_providers {
    scaleway = { source = "scaleway/scaleway", version = "~> 2.55" }
  }
}

variable "kubernetes_version" {
  type = string
}

resource "scaleway_vpc_private_network" "prod" {}

resource "scaleway_k8s_cluster" "prod" {
  name                        = "prod"
  version                     = var.kubernetes_version
  cni                         = "cilium"
  private_network_id          = scaleway_vpc_private_network.prod.id
  delete_additional_resources = false
}

resource "scaleway_k8s_pool" "prod" {
  cluster_id = scaleway_k8s_cluster.prod.id
  name       = "prod"
  node_type  = "DEV1-M"
  size       = 2
}

module "target" {
  source      = "../../modules/target"
  name        = "prod"
  credentials = { kubeconfig = scaleway_k8s_cluster.prod.kubeconfig[0].config_file }
  spec        = { minReadyNodes = 1 }
}

module "cert_manager" {
  source    = "../../modules/manifests"
  name      = "cert-manager"
  target    = module.target.target
  manifests = { cert-manager = yamldecode(file("${path.module}/../cert-manager.yaml")) }
}
