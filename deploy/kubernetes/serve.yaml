apiVersion: apps/v1
kind: Deployment
metadata:
  name: rowmill-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: serve}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: rowmill}}
        - {name: scratch, emptyDir: {}}
      containers:
        - name: serve
          image: rowmill
          command: [rowmill, serve, --host, 0.0.0.0]
          envFrom:
            - secretRef: {name: rowmill}
          volumeMounts:
            - {name: settings, mountPath: /etc/rowmill, readOnly: true}
            - {name: scratch, mountPath: /tmp}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 512Mi}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          lifecycle:
            # Requests keep coming until every node has heard that this pod is going.
            preStop: {exec: {command: [sleep, "5"]}}
---
apiVersion: v1
kind: Service
metadata:
  name: rowmill
spec:
  selector: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: serve}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata:
  name: rowmill-metrics
spec:
  clusterIP: None
  # Metrics matter most while PostgreSQL or Redis is away.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: serve}
  ports: [{name: metrics, port: 9464, targetPort: metrics}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rowmill-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: serve}
