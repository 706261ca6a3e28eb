{{/*
One server with a volume, which outlives the release because a StatefulSet's claims do.
Takes (list $ COMPONENT OWN PORT USER CONTAINER).
*/}}
{{- define "cereals.trialServer" -}}
{{- $ := first . -}}
{{- $component := slice . 0 2 -}}
{{- $own := index . 2 -}}
{{- $port := index . 3 -}}
{{- $user := index . 4 -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "cereals.metadata" $component | nindent 2 }}
spec:
  selector:
    {{- include "cereals.selector" $component | nindent 4 }}
  ports:
    - {name: {{ last $component }}, port: {{ $port }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "cereals.metadata" $component | nindent 2 }}
spec:
  serviceName: {{ include "cereals.name" $ }}-{{ last $component }}
  selector:
    matchLabels:
      {{- include "cereals.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cereals.selector" $component | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "cereals.placement" (slice . 0 3) | nindent 6 }}
      securityContext:
        {{- merge (dict "runAsUser" $user "runAsGroup" $user "fsGroup" $user) $.Values.podSecurityContext | toYaml | nindent 8 }}
      volumes:
        - name: tmp
          emptyDir: {}
      containers:
        - name: {{ last $component }}
          image: {{ $own.image | quote }}
          securityContext:
            {{- toYaml $.Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          ports:
            - containerPort: {{ $port }}
          {{- last . | nindent 10 }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $own.size | quote }}}
{{- end -}}
