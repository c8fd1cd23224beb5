apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: roundel
  labels:
    app.kubernetes.io/name: roundel
spec:
  # To grow, raise this alone. To shrink, see docs/deploy.md: the last pod must hand over its data first.
  replicas: 3
  serviceName: roundel-peers
  # No pod is ready until three have met, so they must not wait for each other. Updates still go one by one.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  minReadySeconds: 10
  selector:
    matchLabels: &pods
      app.kubernetes.io/name: roundel
  template:
    metadata:
      labels: *pods
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7211"
    spec:
      # A Service named roundel would otherwise fill the environment with ROUNDEL_* variables.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        # Two copies on one machine would make that machine a majority.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *pods
      topologySpreadConstraints:
        # DoNotSchedule is firmer, but leaves pods pending where machines have no zone label.
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *pods
      containers:
        - name: roundel
          image: roundel
          args: [serve]
          env:
            - name: ROUNDEL_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # Kubernetes 1.35 and later copy this label from the machine. Empty counts as no zone.
            - name: ROUNDEL_ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            - name: PEERS
              value: roundel-peers.$(POD_NAMESPACE).svc
            - name: ROUNDEL_ADVERTISE
              value: $(ROUNDEL_NAME).$(PEERS)
            - name: ROUNDEL_JOIN
              value: roundel-0.$(PEERS),roundel-1.$(PEERS),roundel-2.$(PEERS)
            - name: ROUNDEL_BOOTSTRAP_EXPECT
              value: "3"
            - name: ROUNDEL_SECRET_FILE
              value: /etc/roundel/secret
            # Below the container's limit, which also counts the kernel's socket buffers and page cache.
            - name: ROUNDEL_MEMORY
              value: 3GiB
            # network-policy.yaml decides who may connect.
            - name: ROUNDEL_ALLOW_ANONYMOUS
              value: "true"
            - name: ROUNDEL_LOG_FORMAT
              value: json
          ports:
            - {name: memcached, containerPort: 11211}
            - {name: admin, containerPort: 7211}
            - {name: peers, containerPort: 7211, protocol: UDP}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          readinessProbe:
            httpGet: {path: /ready, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          # The port opens before the log is replayed. Probing /ready here would kill a node mid-refill.
          livenessProbe:
            tcpSocket: {port: admin}
            periodSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Lets the Service stop sending new clients before the node stops taking them.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/roundel}
            - {name: secret, mountPath: /etc/roundel, readOnly: true}
      volumes:
        - name: secret
          secret:
            secretName: roundel
            defaultMode: 288 # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 12Gi
