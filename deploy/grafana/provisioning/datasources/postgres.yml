apiVersion: 1
datasources:
  - name: PostgreSQL
    uid: postgres
    type: grafana-postgresql-datasource
    url: postgres:5432
    user: grafana
    secureJsonData:
      password: $GRAFANA_DATABASE_PASSWORD
    jsonData:
      database: app
      # The connection stays inside the stack's own network.
      sslmode: disable
      postgresVersion: 1500
      maxOpenConns: 4
      maxIdleConns: 2
