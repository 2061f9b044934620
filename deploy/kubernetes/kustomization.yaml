apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, beat.yaml, worker.yaml, training.yaml, serve.yaml]
images:
  - {name: rowmill, newName: registry.example.com/rowmill, newTag: "0.1.0"}
# Its name follows its content, so an edit restarts the pods.
configMapGenerator:
  - {name: rowmill, files: [rowmill.toml]}
