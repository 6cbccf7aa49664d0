# Three workers. Set the image, the brokers and the allowed targets, then: kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: delay-plugin
  labels:
    app.kubernetes.io/name: delay-plugin
spec:
  clusterIP: None
  # A worker that is restoring still has metrics to show.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: delay-plugin
  ports:
    - name: http
      port: 8080
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: delay-plugin
spec:
  serviceName: delay-plugin
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: delay-plugin
  template:
    metadata:
      labels:
        app.kubernetes.io/name: delay-plugin
    spec:
      automountServiceAccountToken: false
      # Service links would add DELAY_PLUGIN_* variables of their own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: delay-plugin
      containers:
        - name: worker
          image: registry.example.com/delay-plugin:0.1.0
          args: [run]
          env:
            - name: DELAY_PLUGIN_BOOTSTRAP_SERVERS
              value: kafka:9092
            - name: DELAY_PLUGIN_ALLOW_TARGET
              value: orders,billing.*
            - name: DELAY_PLUGIN_HTTP
              value: 0.0.0.0:8080
          ports:
            - name: http
              containerPort: 8080
          # /healthz stays green through restores and broker outages, which a restart would not shorten.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/delay-plugin}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: delay-plugin
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: delay-plugin
