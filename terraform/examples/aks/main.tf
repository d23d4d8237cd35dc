# A cluster on AKS, with cert-manager and a ClusterIssuer on it, in one apply. Checked with `terraform validate`, and never run.
# Configure the providers as usual: helm and kubernetes for the management cluster, where the operator runs.

terraform {
  required_providers {
    azurerm = { source = "hashicorp/azurerm", version = ">= 4.74, < 6.0" }
  }
}

variable "resource_group" {
  type = string
}

resource "azurerm_kubernetes_cluster" "prod" {
  name                = "prod"
  dns_prefix          = "prod"
  location            = "westeurope"
  resource_group_name = var.resource_group

  default_node_pool {
    name       = "default"
    vm_size    = "Standard_D2s_v5"
    node_count = 2
  }

  node_provisioning_profile {
    mode = "Manual"
  }

  identity {
    type = "SystemAssigned"
  }
}

module "target" {
  source      = "../../modules/target"
  name        = "prod"
  credentials = { kubeconfig = azurerm_kubernetes_cluster.prod.kube_config_raw }
}

module "cert_manager" {
  source    = "../../modules/manifests"
  name      = "cert-manager"
  target    = module.target.target
  manifests = { cert-manager = yamldecode(file("${path.module}/../cert-manager.yaml")) }
}
