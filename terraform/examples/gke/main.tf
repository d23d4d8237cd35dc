# A cluster on GKE, with cert-manager and a ClusterIssuer on it, in one apply. Checked with `terraform validate`, and never run.
# Configure the providers as usual: helm and kubernetes for the management cluster, where the operator runs.

terraform {
  required_providers {
    google = { source = "hashicorp/google", version = "~> 7.33" }
  }
}

resource "google_container_cluster" "prod" {
  name             = "prod"
  location         = "europe-west1"
  enable_autopilot = true
  # With the default, `terraform destroy` fails.
  deletion_protection = false
}

# Without depends_on, the token is read at plan time, and may have run out by the time the cluster exists.
data "google_client_config" "current" {
  depends_on = [google_container_cluster.prod]
}

module "target" {
  source = "../../modules/target"
  name   = "prod"
  credentials = {
    endpoint               = google_container_cluster.prod.endpoint
    cluster_ca_certificate = google_container_cluster.prod.master_auth[0].cluster_ca_certificate
    access_token           = data.google_client_config.current.access_token
  }
  # Autopilot denies writes to kube-system, so the account gets a namespace of its own.
  spec = { auth = { serviceAccount = { clusterRole = "cluster-admin", namespace = "whenready-system" } } }
}

module "cert_manager" {
  source    = "../../modules/manifests"
  name      = "cert-manager"
  target    = module.target.target
  manifests = { cert-manager = yamldecode(file("${path.module}/../cert-manager.yaml")) }
}
