{{- $roles := include "fabric.roles" . | fromJson }}
{{- range $role := $roles }}
{{- with .autoscaling }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
  {{- fail (printf "%s has a minReplicas above its maxReplicas." $role.name) }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $role.name }}
  labels: {{- toYaml $role.labels | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ $role.name }}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  pollingInterval: {{ .pollingSeconds }}
  cooldownPeriod: {{ .cooldownSeconds }}
  # Work is accepted only for a processor that has run once, so the first replica must get to start.
  initialCooldownPeriod: {{ max .cooldownSeconds $role.startupSeconds }}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ $roles.directory.name }}.{{ $.Release.Namespace }}.svc:{{ $.Values.monitor.port }}/backlog?processor={{ join "&processor=" .processors }}
        valueLocation: backlog
        targetValue: {{ quote .backlogPerReplica }}
{{- end }}
{{- end }}
