apiVersion: apps/v1
kind: Deployment
metadata:
  name: wavegate
spec:
  selector:
    matchLabels: {app: wavegate}
  strategy:
    # A cluster seldom has a spare GPU for an extra pod.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app: wavegate}
    spec:
      automountServiceAccountToken: false
      # Service links would set variables that start with WAVEGATE_.
      enableServiceLinks: false
      # Longer than `drain_notice_ms` and `drain_ms` together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: wavegate}
      containers:
        - name: wavegate
          image: wavegate
          args:
            - serve
            - --listen=0.0.0.0:8470
            - --data=/data
            - --config=/etc/wavegate/wavegate.toml
          env:
            - name: WAVEGATE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: wavegate, key: admin-token}
            - name: WAVEGATE_NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: wavegate, key: nats-password}
          ports:
            - {name: http, containerPort: 8470}
          resources:
            requests: {cpu: "8", memory: 32Gi, ephemeral-storage: 64Gi}
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/wavegate}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: wavegate}
        # A cluster node's folder is only a cache.
        - name: data
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: wavegate
spec:
  selector: {app: wavegate}
  ports:
    - {name: http, port: 8470, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wavegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: wavegate}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: wavegate
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: wavegate}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    # Async jobs that no node has taken.
    - type: External
      external:
        metric: {name: wavegate_waiting_jobs}
        target: {type: AverageValue, averageValue: "16"}
    # Small synchronous jobs run out of CPU first.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
