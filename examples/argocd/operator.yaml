# The operator, from your copy of this repository.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: whenready, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/whenready.git
    path: charts/whenready
    targetRevision: main
    helm:
      valuesObject:
        image: {repository: YOUR-REGISTRY/whenready}
  destination: {server: "https://kubernetes.default.svc", namespace: whenready}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
