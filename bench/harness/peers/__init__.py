"""What Wavegate is compared with. The harness imports only `servers` and `worker` itself."""
