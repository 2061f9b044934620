apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # It must equal the scrape interval, or $__rate_interval may span too few samples.
      timeInterval: 15s
