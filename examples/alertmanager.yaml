# Alertmanager's configuration for spot-termination.yaml and disk-alert.yaml.
route:
  receiver: people
  routes:
    - receiver: vacate
      matchers: ['alertname =~ "SpotTerminationNotice|DiskFailing"']
      continue: true
      group_by: [alertname, cluster_name]
      group_wait: 1s # the defaults, 30s and 5m, would use up a spot notice
      group_interval: 5s
      repeat_interval: 5m
    - receiver: people
receivers:
  - name: people
  - name: vacate
    webhook_configs:
      - url: http://vacate.vacate-system.svc:8080/v1/alerts
        send_resolved: true
        http_config:
          authorization:
            credentials_file: /etc/alertmanager/secrets/vacate/token
