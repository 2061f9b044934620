apiVersion: 1
providers:
  - name: rowmill
    type: file
    options:
      path: /etc/grafana/dashboards
