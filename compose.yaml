# FUSEWIRE_API_KEY=... docker compose up
services:
  fusewire:
    build: .
    image: fusewire
    ports: ["127.0.0.1:8000:8000"]
    environment:
      FUSEWIRE_API_KEY: ${FUSEWIRE_API_KEY:?choose a key}
    volumes: ["data:/data"]
    read_only: true
    tmpfs: ["/tmp:exec,size=1g"]  # PoCL loads the kernels that it builds from here.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 70s
    # gpus: all

volumes:
  data:
