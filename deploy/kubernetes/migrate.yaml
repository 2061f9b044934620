apiVersion: batch/v1
kind: Job
metadata:
  name: rowmill-migrate
spec:
  # A Job cannot be edited, so it makes way for that of the next version.
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: rowmill}}
        - {name: scratch, emptyDir: {}}
      containers:
        - name: migrate
          image: rowmill
          command: [rowmill, migrate]
          envFrom:
            - secretRef: {name: rowmill}
          volumeMounts:
            - {name: settings, mountPath: /etc/rowmill, readOnly: true}
            - {name: scratch, mountPath: /tmp}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
