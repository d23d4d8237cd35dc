# A cluster on Linode, with cert-manager and a ClusterIssuer on it, in one apply. Checked for format, and never run.
# Configure the providers as usual: helm and kubernetes for the management cluster, where the operator runs.

terraform {
  required_providers {
    linode = { source = "linode/linode", version = "~> 3.0" }
  }
}

variable "kubernetes_version" {
  type = string
}

resource "linode_lke_cluster" "prod" {
  label       = "prod"
  k8s_version = var.kubernetes_version
  region      = "us-east"

  pool {
    type  = "g6-standard-2"
    count = 2
  }
}

module "target" {
  source      = "../../modules/target"
  name        = "prod"
  credentials = { kubeconfig = linode_lke_cluster.prod.kubeconfig }
}

module "cert_manager" {
  source    = "../../modules/manifests"
  name      = "cert-manager"
  target    = module.target.target
  manifests = { cert-manager = yamldecode(file("${path.module}/../cert-manager.yaml")) }
}
