apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: cereals
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/you/cereals.git
    targetRevision: main
    path: helm/cereals
    helm:
      valueFiles: [../../deploy/values-production.yaml]
  destination:
    server: https://kubernetes.default.svc
    namespace: cereals
  syncPolicy:
    # Pruning spares running RayJobs: they carry none of the labels by which Argo CD tracks.
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: restricted
