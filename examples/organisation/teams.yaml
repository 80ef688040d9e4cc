apiVersion: countersign/v1
kind: Use
metadata: {name: teams}
spec:
  component: team
  forEach:
    - {team: accounts}
    - {team: billing}
    - {team: catalog}
    - {team: checkout}
    - {team: delivery}
    - {team: fraud}
    - {team: growth}
    - {team: inventory}
    - {team: mobile}
    - {team: payments, ttl: 5m}
    - {team: search}
    - {team: support}
