name: sso
path: sys/auth/sso
data: {type: oidc}
---
path: sys/auth/approle
data: {type: approle}
---
path: sys/mounts/platform
data: {type: kv, options: {version: "2"}}
---
apiVersion: tofu.stackngo.io/v1alpha1
kind: Workspace
metadata: {name: database}
spec:
  module: {source: ./modules/database}
  vars: {environment: "<var:environment>"}
---
path: platform/data/database
dependencies: [database]
data:
  data:
    url: postgres://app:<database:password>@<database:host>/app
