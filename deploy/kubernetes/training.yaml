apiVersion: apps/v1
kind: Deployment
metadata:
  name: rowmill-training
spec:
  # Each replica trains one model at a time. Without jobs that train, set this to 0.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: training}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rowmill, app.kubernetes.io/component: training}
    spec:
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: rowmill}}
        - {name: scratch, emptyDir: {}}
      containers:
        - name: training
          image: rowmill
          command: [rowmill, worker, --processes, "1", --queues, training]
          env:
            # The default counts the node's cores.
            - {name: ROWMILL_TRAINING_THREADS, value: "2"}
            - {name: HF_HOME, value: /tmp/huggingface}
          envFrom:
            - secretRef: {name: rowmill}
          volumeMounts:
            - {name: settings, mountPath: /etc/rowmill, readOnly: true}
            - {name: scratch, mountPath: /tmp}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            # Above max_training_bytes, so that a step fails with a message before the pod is killed.
            limits: {memory: 5Gi}
          livenessProbe:
            exec: {command: [rowmill, health, worker]}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
