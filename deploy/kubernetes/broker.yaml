# One broker, with its ledger on a volume. Apply either this or broker-replicated.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: broker
  namespace: countersign
data:
  config.toml: |
    [broker]
    listen = "0.0.0.0:7443"
    names = ["broker.countersign.svc"]
    metrics = "0.0.0.0:7445"

    [profiles.default]
    network = "public"
    approval = "write"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: broker
  namespace: countersign
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: broker
  namespace: countersign
spec:
  replicas: 1
  # Only one process can have the ledger open.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      app.kubernetes.io/name: countersign-broker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: countersign-broker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: broker
          image: countersign-broker:0.1.0
          args: [broker, --config, /etc/countersign/config.toml]
          env:
            # Below the volume's top, which Kubernetes opens to the group.
            - { name: COUNTERSIGN_HOME, value: /var/lib/countersign/home }
          ports:
            - { name: grpc, containerPort: 7443 }
            - { name: metrics, containerPort: 7445 }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
          # Not /healthz: a restart does not mend a ledger that cannot be written.
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            initialDelaySeconds: 30
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { cpu: "2", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/countersign, readOnly: true }
            - { name: state, mountPath: /var/lib/countersign }
      volumes:
        - { name: config, configMap: { name: broker } }
        - { name: state, persistentVolumeClaim: { claimName: broker } }
