# How each real server is installed and started. Its calls are in the file of its set.
# `pypi` lists requirements; the versions of the servers from npm are in tests/environments/real-servers.
# $DIR is the server's own folder, $API the mock API's address, and $POSTGRES and $REDIS those of the databases.
sqlite: {pypi: [mcp-server-sqlite==2025.4.25, mcp<2], run: mcp-server-sqlite --db-path $DIR/shop.db}
duckdb: {pypi: [mcp-server-duckdb==1.1.0, mcp<2], run: mcp-server-duckdb --db-path $DIR/shop.duckdb}
git: {pypi: [mcp-server-git==2026.10.19], run: mcp-server-git --repository $DIR}
fetch: {pypi: [mcp-server-fetch==2026.10.24], run: mcp-server-fetch --ignore-robots-txt --allow-private-ips}
time: {pypi: [mcp-server-time==2026.10.19], run: mcp-server-time}
word: {pypi: [office-word-mcp-server==1.1.11, mcp<2], run: word_mcp_server}
prometheus: {pypi: [prometheus-mcp-server==1.6.2], run: prometheus-mcp-server, env: {PROMETHEUS_URL: $API}}
redmine:
  pypi: [mcp-redmine==2026.10.15.204909]
  run: mcp-redmine
  env: {REDMINE_URL: $API, REDMINE_API_KEY: made-up, REDMINE_ALLOWED_DIRECTORIES: $DIR}
calculator: {pypi: [mcp-server-calculator==0.2.1], run: mcp-server-calculator}
filesystem: {run: mcp-server-filesystem $DIR}
memory: {run: mcp-server-memory, env: {MEMORY_FILE_PATH: $DIR/store/memory.jsonl}}
gitlab: {run: mcp-server-gitlab, env: {GITLAB_API_URL: $API, GITLAB_PERSONAL_ACCESS_TOKEN: made-up}}
taskmanager: {run: mcp-taskmanager, env: {TASK_MANAGER_FILE_PATH: $DIR/store/tasks.json}}
searxng: {run: mcp-searxng, env: {SEARXNG_URL: $API}}
postgrest: {run: mcp-server-postgrest --apiUrl $API --apiKey made-up --schema public}
commands: {run: mcp-server-commands}
notion: {run: notion-mcp-server, env: {BASE_URL: $API, NOTION_TOKEN: made-up}}

excel: {pypi: [excel-mcp-server==2.2.2], run: excel-mcp-server stdio --allow-dir $DIR}
powerpoint: {pypi: [office-powerpoint-mcp-server==2.0.7, mcp<2], run: ppt_mcp_server}
redis: {pypi: [redis-mcp-server==0.5.1], run: redis-mcp-server --url $REDIS}
alchemy: {pypi: [mcp-alchemy==2026.10.15.202659, psycopg2-binary==2.9.11], run: mcp-alchemy, env: {DB_URL: $POSTGRES}}
obsidian:
  pypi: [mcp-obsidian==0.2.3]
  run: mcp-obsidian
  env: {OBSIDIAN_API_KEY: made-up, OBSIDIAN_PROTOCOL: http, OBSIDIAN_HOST: 127.0.0.1, OBSIDIAN_PORT: $API_PORT}
meilisearch: {pypi: [meilisearch-mcp==0.7.0], run: meilisearch-mcp, env: {MEILI_HTTP_ADDR: $API}}
shell-server: {pypi: [mcp-shell-server==1.1.14], run: mcp-shell-server, env: {ALLOW_COMMANDS: "cat,ls,grep,wc"}}
git-npm: {run: git-mcp-server, env: {MCP_TRANSPORT_TYPE: stdio, GIT_BASE_DIR: $DIR, LOGS_DIR: $HOME/logs}}
postgres: {run: mcp-server-postgres $POSTGRES}
n8n: {run: n8n-mcp-server, env: {N8N_API_URL: $API/api/v1, N8N_API_KEY: made-up}}
fetch-npm: {run: mcp-fetch-server}
memory-bank: {run: mcp-server-memory-bank, env: {MEMORY_BANK_ROOT: $DIR}}
graphql: {run: mcp-graphql, env: {ENDPOINT: $API/graphql}}
postgres-admin: {run: postgres-mcp --connection-string $POSTGRES}

motherduck: {pypi: [mcp-server-motherduck==1.1.0], run: mcp-server-motherduck --db-path $DIR/shop.duckdb --read-write}
jenkins:
  pypi: [mcp-jenkins==3.6.0]
  run: mcp-jenkins --jenkins-url $API --jenkins-username ada --jenkins-password made-up
elasticsearch:
  pypi: [elasticsearch-mcp-server==2.1.6]
  run: elasticsearch-mcp-server
  env: {ELASTICSEARCH_HOSTS: $API, ELASTICSEARCH_API_KEY: made-up}
paperless: {run: paperless-mcp --baseUrl $API --token made-up}
fast-filesystem: {run: fast-filesystem-mcp}
excel-go: {run: excel-mcp-server}
time-npm: {run: time-mcp}
firecrawl: {run: firecrawl-mcp, env: {FIRECRAWL_API_URL: $API, FIRECRAWL_API_KEY: made-up}}
redis-npm: {run: redis $REDIS}
argocd: {run: argocd-mcp stdio, env: {ARGOCD_BASE_URL: $API, ARGOCD_API_TOKEN: made-up}}

cli: {pypi: [cli-mcp-server==0.2.5, mcp<2], run: cli-mcp-server, env: {ALLOWED_DIR: $DIR, ALLOWED_COMMANDS: "cat,ls"}}
opensearch:
  pypi: [opensearch-mcp-server-py==0.12.0]
  run: opensearch-mcp-server-py
  env: {OPENSEARCH_URL: $API, OPENSEARCH_NO_AUTH: "true"}
airflow:
  pypi: [mcp-server-apache-airflow==0.2.10, mcp<2]
  run: mcp-server-apache-airflow
  env: {AIRFLOW_HOST: $API, AIRFLOW_USERNAME: ada, AIRFLOW_PASSWORD: made-up}
