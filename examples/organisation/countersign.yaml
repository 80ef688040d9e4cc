edition: 2
state: {store: git}
variables: {ttl: 1h}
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
    approval: {vault: manual}
