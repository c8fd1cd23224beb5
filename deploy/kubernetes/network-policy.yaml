# The memcached port has no users, so this is all that guards it. It needs a network plugin that enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: roundel
  labels:
    app.kubernetes.io/name: roundel
spec:
  podSelector: &nodes
    matchLabels:
      app.kubernetes.io/name: roundel
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *nodes
    # Clients: pods of this namespace that carry the label.
    - from:
        - podSelector:
            matchLabels:
              roundel-client: "true"
      ports:
        - port: memcached
    # Metrics and the dashboard, from any namespace. They show no keys, and changes need the admin token.
    - from:
        - namespaceSelector: {}
      ports:
        - port: admin
