# export RHOPLAN_API_KEY=$(openssl rand -hex 24) && docker compose -f deploy/compose.yaml up --build
# Every port is published on this machine's loopback only. See docs/operations.md before widening one.
name: rhoplan

services:
  rhoplan:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: rhoplan
    environment:
      RHOPLAN_API_KEY: ${RHOPLAN_API_KEY:?set it to a secret of your choice}
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - ${MODELS_DIR:-./models}:/models:ro
      - kernels:/var/cache/rhoplan # So that only the first start compiles.
    read_only: true
    tmpfs: [/tmp] # Workers share their counters here.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    cpus: 1
    mem_limit: 1g
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    secrets: [rhoplan_api_key]
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    environment:
      # Anyone who reaches the port may look, and there is no default password to leave unchanged.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/rhoplan.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

secrets:
  rhoplan_api_key:
    environment: RHOPLAN_API_KEY

volumes:
  kernels:
  prometheus:
