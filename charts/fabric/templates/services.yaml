{{- range include "fabric.roles" . | fromJson }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    - {name: monitor, port: {{ $.Values.monitor.port }}, targetPort: monitor}
{{- end }}
