# One gateway on PostgreSQL, with SearXNG for web search. docs/guides/deploy.md has the steps.
name: toolscore

services:
  gateway:
    build: .
    image: toolscore
    command: [launch, --host, 0.0.0.0, -c, /etc/toolscore/mcp_servers.json, --drain, "25"]
    environment:
      TOOLSCORE_DATABASE_URL: postgresql://toolscore@postgres/toolscore
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?put one in .env, as docs/guides/deploy.md shows}
      # Each of these that is not set is made on first use, and kept in the volume.
      TOOLSCORE_KEY:
      TOOLSCORE_ADMIN_TOKEN:
      TOOLSCORE_SECRET_KEY:
    ports: ["${TOOLSCORE_PUBLISH:-127.0.0.1:8765}:8765"]
    volumes: [home:/data, ./deploy/compose/gateway:/etc/toolscore:ro]
    # What bubblewrap needs, with no privilege: to make namespaces, and to mount in them.
    security_opt:
      - seccomp=./deploy/compose/seccomp.json
      - apparmor=unconfined # Docker's own profile forbids every mount
      - systempaths=unconfined # the kernel gives no new /proc while a part of the old one is masked
      - no-new-privileges=true
    cap_drop: [ALL]
    init: true
    stop_grace_period: 35s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      searxng: {condition: service_started}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: toolscore
      POSTGRES_PASSWORD: *password
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      # By TCP, since the server that makes the database on first use answers only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=toolscore]
      interval: 2s
      retries: 30
    restart: unless-stopped

  searxng:
    image: searxng/searxng
    volumes: [./deploy/compose/searxng.yml:/etc/searxng/settings.yml:ro]
    restart: unless-stopped

volumes:
  home:
  database:
