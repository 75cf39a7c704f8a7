# One broker. In this folder:
#
#   echo "WARREN_ADMIN_PASSWORD=$(openssl rand -hex 16)" > .env
#   docker compose up --wait

name: warren

services:
  warren:
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    # The console and the metrics name the broker by it.
    hostname: warren
    environment:
      # guest cannot log in from outside the container.
      WARREN_ADMIN_USER: admin
      WARREN_ADMIN_PASSWORD: ${WARREN_ADMIN_PASSWORD:?set it in .env}
      # For: docker compose exec warren warren status
      WARREN_USER: admin
      WARREN_PASSWORD: ${WARREN_ADMIN_PASSWORD:?set it in .env}
    # Without "127.0.0.1:", a port is open to the network, past the host's firewall.
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:1883:1883
      - 127.0.0.1:61613:61613
      - 127.0.0.1:15672:15672
      - 127.0.0.1:15674:15674
      - 127.0.0.1:15675:15675
    volumes: [data:/var/lib/warren]
    restart: unless-stopped
    stop_grace_period: 60s
    ulimits: { nofile: 524288 }
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]

volumes:
  data:
