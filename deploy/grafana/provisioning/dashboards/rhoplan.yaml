apiVersion: 1
providers:
  - name: rhoplan
    type: file
    options:
      path: /etc/grafana/dashboards
