# With three replicas, any two nodes may be the majority of some key, however large the cluster.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: roundel
  labels:
    app.kubernetes.io/name: roundel
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: roundel
