use_default_settings: true
server:
  secret_key: only-the-gateway-reaches-this # no port is published, and no page is served to a browser
  limiter: false
search:
  formats: [html, json]
