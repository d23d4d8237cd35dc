# A cluster on IBM Cloud, with cert-manager and a ClusterIssuer on it, in one apply. Checked for format, and never run.
# Configure the providers as usual: helm and kubernetes for the management cluster, where the operator runs.

terraform {
  required_providers {
    ibm = { source = "IBM-Cloud/ibm", version = "~> 1.80" }
  }
}

variable "vpc_id" {
  type = string
}

variable "subnet_id" {
  type = string
}

resource "ibm_container_vpc_cluster" "prod" {
  name         = "prod"
  vpc_id       = var.vpc_id
  flavor       = "bx2.4x16"
  worker_count = 2

  zones {
    name      = "eu-de-1"
    subnet_id = var.subnet_id
  }
}

data "ibm_container_cluster_config" "prod" {
  cluster_name_id = ibm_container_vpc_cluster.prod.id
  admin           = true
}

module "target" {
  source = "../../modules/target"
  name   = "prod"
  credentials = {
    host              = data.ibm_container_cluster_config.prod.host
    ca_certificate    = data.ibm_container_cluster_config.prod.ca_certificate
    admin_certificate = data.ibm_container_cluster_config.prod.admin_certificate
    admin_key         = data.ibm_container_cluster_config.prod.admin_key
  }
}

module "cert_manager" {
  source    = "../../modules/manifests"
  name      = "cert-manager"
  target    = module.target.target
  manifests = { cert-manager = yamldecode(file("${path.module}/../cert-manager.yaml")) }
}
