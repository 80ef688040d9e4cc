# Stands in for a real database, so that the example needs no provider and no cloud account.

variable "environment" {
  type = string
}

resource "terraform_data" "server" {
  input = "db.${var.environment}.example"
}

output "host" {
  value = terraform_data.server.output
}

output "password" {
  value     = terraform_data.server.id
  sensitive = true
}
