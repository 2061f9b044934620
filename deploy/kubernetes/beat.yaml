apiVersion: apps/v1
kind: Deployment
metadata:
  name: rowmill-beat
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: beat}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: beat}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: rowmill}}
        - {name: scratch, emptyDir: {}}
      containers:
        - name: beat
          image: rowmill
          command: [rowmill, beat]
          envFrom:
            - secretRef: {name: rowmill}
          volumeMounts:
            - {name: settings, mountPath: /etc/rowmill, readOnly: true}
            - {name: scratch, mountPath: /tmp}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 512Mi}
          # It also fails while PostgreSQL or Redis is away, which a restart does not mend, so it is patient.
          livenessProbe:
            exec: {command: [rowmill, health, beat]}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rowmill-beat
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: beat}
