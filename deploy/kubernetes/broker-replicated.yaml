# Three replicas on a PostgreSQL that you provide. Apply either this or broker.yaml.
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
    ledger = "postgres://countersign@postgres.example.com/countersign?sslrootcert=/etc/ledger/ca.pem"

    [profiles.default]
    network = "public"
    approval = "write"
---
# The CA, the digest key and the artifacts.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: broker-shared
  namespace: countersign
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: broker
  namespace: countersign
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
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
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: countersign-broker
      containers:
        - name: broker
          image: countersign-broker:0.1.0
          args: [broker, --config, /etc/countersign/config.toml]
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - { name: COUNTERSIGN_ADVERTISE, value: "$(POD_IP):7443" }
            - name: PGPASSWORD
              valueFrom: { secretKeyRef: { name: ledger, key: password } }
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
            - { name: shared, mountPath: /var/lib/countersign/broker }
            - { name: ledger, mountPath: /etc/ledger, readOnly: true }
      volumes:
        - { name: config, configMap: { name: broker } }
        - { name: state, emptyDir: { sizeLimit: 16Mi } }
        - { name: shared, persistentVolumeClaim: { claimName: broker-shared } }
        - { name: ledger, secret: { secretName: ledger, items: [{ key: ca.pem, path: ca.pem }] } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: broker
  namespace: countersign
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: countersign-broker
