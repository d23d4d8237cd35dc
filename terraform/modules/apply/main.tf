# Runs `whenready apply` on a cluster, which may be created in the same run. It needs no provider, and nothing runs at a
# plan or a destroy, so only an apply needs a credential that works.

variable "kubeconfig" {
  description = "The kubeconfig's content, which may be in base64. It goes through a pipe, and not into a file or the state."
  type        = string
  sensitive   = true
}

variable "cluster_id" {
  description = "Anything that changes when the cluster is replaced, such as its resource's ID."
  type        = string
}

variable "files" {
  description = "The files with the ManagedManifests and their sources. An edit of one is applied at the next run."
  type        = list(string)
}

variable "arguments" {
  description = "More arguments, such as [\"--target\", \"prod\"]. They are in the state."
  type        = list(string)
  default     = []
}

variable "timeout" {
  description = "How long to wait for the cluster, and until the manifests are Ready."
  type        = string
  default     = "15m"
}

variable "program" {
  description = "The whenready command."
  type        = string
  default     = "whenready"
}

resource "terraform_data" "apply" {
  triggers_replace = [var.cluster_id, var.arguments, [for path in var.files : filesha256(path)]]

  provisioner "local-exec" {
    interpreter = concat(
      ["/bin/sh", "-c", "printenv CONTENT | env -u CONTENT \"$@\"", "sh", var.program, "apply", "--kubeconfig=-"],
      [for path in var.files : "--filename=${path}"],
      var.arguments,
    )
    command = "--timeout=${var.timeout}"
    # Terraform does not print the environment, and would hide the command's progress and errors for a sensitive value.
    environment = { CONTENT = nonsensitive(var.kubeconfig) }
  }
}

output "id" {
  description = "It changes with each apply. Refer to it in what needs the manifests to be Ready."
  value       = terraform_data.apply.id
}
