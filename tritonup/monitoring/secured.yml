    scheme: https
    follow_redirects: false
    tls_config:
      ca_file: ca.pem
    authorization:
      credentials_file: api-key
