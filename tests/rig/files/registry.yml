version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage:
  filesystem: {rootdirectory: storage}
  maintenance: {readonly: {enabled: true}, uploadpurging: {enabled: false}}
http: {net: unix, addr: registry.sock}
