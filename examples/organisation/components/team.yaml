apiVersion: countersign/v1
kind: Component
metadata: {name: team}
spec:
  parameters:
    team: {pattern: "[a-z][a-z0-9-]*", description: "the team's name in single sign-on"}
    ttl: {default: "<var:ttl>"}
  manifests:
    - path: sys/mounts/teams/<var:team>
      data: {type: kv, options: {version: "2"}}
    - path: sys/policies/acl/<var:team>-apps
      data:
        policy: |
          path "teams/<var:team>/data/*" { capabilities = ["read"] }
    - path: sys/policies/acl/<var:team>-people
      dependencies: [sso]
      data: {policy: "<file:policies/people.hcl>"}
    - path: auth/approle/role/<var:team>
      data:
        token_policies: ["<var:team>-apps"]
        token_ttl: <var:ttl>
    - name: <var:team>-group
      path: identity/group/name/<var:team>
      data: {type: external, policies: ["<var:team>-people"]}
    - name: <var:team>-alias
      path: identity/group-alias
      dependencies: [sso, "<var:team>-group"]
      data:
        name: <var:team>
        mount_accessor: <sso:accessor>
        canonical_id: <<var:team>-group:id>
    - apiVersion: countersign/v1
      kind: AccessTest
      metadata: {name: <var:team>-is-isolated}
      spec:
        tests:
          - who: auth/approle/role/<var:team>
            can: {read: ["teams/<var:team>/data/*"]}
          - path: teams/<var:team>/*
            only: ["auth/approle/role/<var:team>", "<var:team>-group"]
