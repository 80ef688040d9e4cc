path "teams/<var:team>/data/*" {
  capabilities = ["create", "read", "update"]
}

# People may delete only in their own folder, which is named after their login.
path "teams/<var:team>/data/people/{{identity.entity.aliases.<sso:accessor>.name}}/*" {
  capabilities = ["create", "read", "update", "delete"]
}
