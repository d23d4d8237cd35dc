# A cluster on GKE and a ClusterIssuer on it, in one apply. Checked for format, and never run.
# Configure the providers as usual: helm and kubernetes for the management cluster, where the operator runs.

terraform {
  required_providers {
    google = { source = "hashicorp/google" }
  }
}

resource "google_container_cluster" "prod" {
  name             = "prod"
  location         = "europe-west1"
  enable_autopilot = true
}

data "google_client_config" "current" {}

module "target" {
  source = "../../modules/target"
  name   = "prod"
  credentials = {
    endpoint               = google_container_cluster.prod.endpoint
    cluster_ca_certificate = google_container_cluster.prod.master_auth[0].cluster_ca_certificate
    access_token           = data.google_client_config.current.access_token
  }
  spec = { auth = { serviceAccount = { clusterRole = "cluster-admin", namespace = "default" } } }
}

module "issuers" {
  source    = "../../modules/manifests"
  name      = "issuers"
  target    = module.target.target
  manifests = { issuers = { yaml = file("${path.module}/../issuer.yaml") } }
}
