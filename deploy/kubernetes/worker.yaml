apiVersion: apps/v1
kind: Deployment
metadata:
  name: rowmill-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: worker}
    spec:
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: rowmill}}
        - {name: scratch, emptyDir: {}}
      containers:
        - name: worker
          image: rowmill
          command: [rowmill, worker, --processes, "1", --queues, default]
          envFrom:
            - secretRef: {name: rowmill}
            - secretRef: {name: rowmill-keys}
          volumeMounts:
            - {name: settings, mountPath: /etc/rowmill, readOnly: true}
            - {name: scratch, mountPath: /tmp}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: "1", memory: 384Mi}
            limits: {memory: 1Gi}
          # It also fails while PostgreSQL or Redis is away, which a restart does not mend, so it is patient.
          livenessProbe:
            exec: {command: [rowmill, health, worker]}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: rowmill-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: rowmill-worker}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    # From prometheus-adapter; see deploy/prometheus/adapter.yml.
    - type: External
      external:
        metric: {name: rowmill_backlog_rows}
        target: {type: AverageValue, averageValue: "50000"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
