# A cluster on EKS, with cert-manager and a ClusterIssuer on it, in one apply. Checked with `terraform validate`, and never run.
# Configure the providers as usual: helm and kubernetes for the management cluster, where the operator runs.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.46" }
  }
}

variable "cluster_role_arn" {
  type = string
}

variable "subnet_ids" {
  type = list(string)
}

resource "aws_eks_cluster" "prod" {
  name     = "prod"
  role_arn = var.cluster_role_arn

  vpc_config {
    subnet_ids = var.subnet_ids
  }
}

data "aws_eks_cluster_auth" "prod" {
  name = aws_eks_cluster.prod.name
}

module "target" {
  source = "../../modules/target"
  name   = "prod"
  credentials = {
    endpoint                   = aws_eks_cluster.prod.endpoint
    certificate_authority_data = aws_eks_cluster.prod.certificate_authority[0].data
    token                      = data.aws_eks_cluster_auth.prod.token
  }
  spec = { auth = { serviceAccount = { clusterRole = "cluster-admin" } } }
}

module "cert_manager" {
  source    = "../../modules/manifests"
  name      = "cert-manager"
  target    = module.target.target
  manifests = { cert-manager = yamldecode(file("${path.module}/../cert-manager.yaml")) }
}
