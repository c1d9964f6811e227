# Servers that were chosen after the last change to the rules.
cli:
  - [ok, run_command, {command: cat crash.txt}]
  - [ok, run_command, {command: cat error.json}]
  - [ok, run_command, {command: cat app.log}]
  - [ok, run_command, {command: cat trace.txt}]
  - [ok, run_command, {command: ls}]
  - [ok, show_security_rules, {}]
  - [caller, run_command, {command: date}]
  - [caller, run_command, {command: cat nowhere.txt}]
  - [caller, run_command, {command: cat ../mcp_servers.json}]
  - [caller, run_command, {command: ls && ls}]
  - [caller, run_command, {command: ls -R}]
opensearch:
  - [api, IndexMappingTool, {index: logs}, {version: {number: 2.19.0}, logs: {mappings: {error: {type: text}}}}]
  - [ok, SearchIndexTool, {index: logs, query_dsl: {}}, {version: {number: 2.19.0}, hits: {hits: [{error: disk full}]}}]
  - [caller, GetShardsTool, {}, {version: {number: 2.19.0}}]
airflow:
  - [api, get_connection, {conn_id: shop}, {connection_id: shop, conn_type: http}]
  - [ok, list_connections, {}, {connections: [], total_entries: 0}]
  - [ok, get_dag_source, {file_token: abc}, {content: "Error: connection refused"}]
  - [caller, list_connections, {limit: many}]
  - [caller, list_connections, {offset: -1}]
