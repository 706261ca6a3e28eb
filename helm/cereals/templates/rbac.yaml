{{- range $account := list "app" "coordinator" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cereals.metadata" (list $ $account) | nindent 2 }}
  {{- with $.Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ eq $account "coordinator" }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cereals.metadata" (list . "coordinator") | nindent 2 }}
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create, get, list, delete]
  # To say why a job's pods do not start.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cereals.metadata" (list . "coordinator") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "cereals.name" . }}-coordinator
subjects:
  - kind: ServiceAccount
    name: {{ include "cereals.name" . }}-coordinator
    namespace: {{ .Release.Namespace | quote }}
