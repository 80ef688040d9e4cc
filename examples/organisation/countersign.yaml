edition: 2
state: {store: git}
variables: {ttl: 1h}
approval:
  owners: security
  groups: {security: ["@example/security"], payments: ["@example/payments"]}
  rules:
    - name: security-reviews-logins
      match: {paths: ["sys/auth/**", "auth/**/config", "identity/*-alias"]}
      require: {from: security}
    - name: payments-owns-its-secrets
      match: {grants: ["teams/payments/*"]}
      require: {from: payments}
    - name: no-sudo
      match: {alarms: [sudo, root]}
      deny: Name the paths that the job needs.
environments:
  dev:
    vault: {address: "https://vault.dev.example"}
  staging:
    after: dev
    vault: {address: "https://vault.staging.example"}
  prod:
    after: staging
    variables: {ttl: 15m}
    vault: {address: "https://vault.example"}
    approval:
      vault: manual
      rules:
        - name: keep-the-database
          match: {workspaces: [database], actions: [delete, replace]}
          deny: Take a snapshot, then change this rule.
