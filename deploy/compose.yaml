# One node with this machine's GPUs. docs/deploy.md says how to start it.
name: wavegate

services:
  wavegate:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: wavegate
    # Set up TLS before you publish this beyond the machine.
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["data:/data"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536
    restart: unless-stopped
    # Longer than `drain_ms`.
    stop_grace_period: 40s
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  data:
