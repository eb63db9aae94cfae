{{- range include "fabric.roles" . | fromJson }}
{{- if .disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  maxUnavailable: {{ .disruptionBudget.maxUnavailable }}
  # An outage of the broker makes every pod unready, and must not block the drain of a node as well.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
{{- end }}
{{- end }}
