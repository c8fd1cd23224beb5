# These files pass schema validation, but have not run on a real cluster. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - services.yaml
  - statefulset.yaml
  - disruption-budget.yaml
  - network-policy.yaml
images:
  # Where you pushed the image that deploy/Dockerfile builds.
  - name: roundel
    newName: registry.example.com/roundel
    newTag: 0.1.0
