# For clients. Any node answers for any key, so one address is enough.
apiVersion: v1
kind: Service
metadata:
  name: roundel
  labels:
    app.kubernetes.io/name: roundel
spec:
  selector:
    app.kubernetes.io/name: roundel
  ports:
    - {name: memcached, port: 11211, targetPort: memcached}
    - {name: admin, port: 7211, targetPort: admin}
---
# Gives each pod a lasting name, such as roundel-0.roundel-peers.
apiVersion: v1
kind: Service
metadata:
  name: roundel-peers
  labels:
    app.kubernetes.io/name: roundel
spec:
  clusterIP: None
  # Nodes must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: roundel
  ports:
    - {name: peers, port: 7211, targetPort: peers, protocol: UDP}
