# docs/deploy.md says how to apply this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wavegate
resources: [namespace.yaml, nats.yaml, wavegate.yaml]
images:
  # Name the image that you built and pushed.
  - name: wavegate
    newName: wavegate
    newTag: latest
configMapGenerator:
  - name: nats
    files: [nats.conf]
  - name: wavegate
    files: [wavegate.toml]
