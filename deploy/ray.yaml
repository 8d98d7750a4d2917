# serve deploy deploy/ray.yaml, with FUSEWIRE_API_KEY and the bucket's credentials set on the cluster's nodes.
http_options:
  host: 0.0.0.0
  port: 8000
applications:
  - name: fusewire
    import_path: service.ray_app:build
    args:
      store: s3://your-bucket/fusewire
    deployments:
      - name: fusewire
        autoscaling_config: {min_replicas: 2, max_replicas: 8, target_ongoing_requests: 8}
        max_replicas_per_node: 1  # A replica uses all of its machine's cores.
        ray_actor_options: {num_cpus: 1, num_gpus: 0}
