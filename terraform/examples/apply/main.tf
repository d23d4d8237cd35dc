# One apply creates a cluster on this machine, and ends with a ClusterIssuer on it, without an operator.
# The cluster is a bare API server, so a stand-in for cert-manager's CRD is delivered too.

variable "program" {
  description = "The whenready command."
  type        = string
  default     = "whenready"
}

# Stands for linode_lke_cluster and its like: its credentials are unknown until it exists.
resource "terraform_data" "cluster" {
  input = abspath("${path.module}/clusters")

  provisioner "local-exec" {
    command     = "./cluster.sh start \"$FOLDER\" 127.0.0.1"
    working_dir = "${path.module}/../local"
    environment = { FOLDER = "${self.input}/${self.id}" }
  }

  provisioner "local-exec" {
    when        = destroy
    command     = "./cluster.sh stop \"$FOLDER\""
    working_dir = "${path.module}/../local"
    environment = { FOLDER = "${self.input}/${self.id}" }
  }
}

locals {
  kubeconfig = "${terraform_data.cluster.input}/${terraform_data.cluster.id}/kubeconfig"
}

module "issuers" {
  source     = "../../modules/apply"
  program    = var.program
  cluster_id = terraform_data.cluster.id
  kubeconfig = filebase64(local.kubeconfig)
  files      = ["${path.module}/issuer.yaml", "${path.module}/../local/crd.yaml"]
  arguments  = ["--name", "issuers"]
}

output "kubeconfig" {
  description = "The new cluster's kubeconfig file."
  value       = local.kubeconfig
}
