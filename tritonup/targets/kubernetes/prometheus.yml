  # For a Prometheus in the cluster, which may list pods. The Service would mix their counters.
  - job_name: $job
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [$namespace]}
        selectors: [{role: pod, label: $selector}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics|openai, action: keep}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
      - {target_label: stack, replacement: $stack}
      - {target_label: tritonup, replacement: triton}
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: openai
        target_label: tritonup
        replacement: usage
