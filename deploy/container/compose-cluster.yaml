# Three nodes on one machine. They survive the loss of a container, and not of the machine. In this folder:
#
#   echo "WARREN_ADMIN_PASSWORD=$(openssl rand -hex 16)" > .env
#   echo "WARREN_CLUSTER_SECRET=$(openssl rand -hex 32)" >> .env
#   docker compose --file compose-cluster.yaml up --wait

name: warren-cluster

# Not read_only, since Compose then cannot put the secret in. The user can write only to its volume anyway.
x-node: &node
  build: { context: ../.., dockerfile: deploy/Dockerfile }
  secrets: [cluster-secret]
  healthcheck:
    test: [CMD, warren, health, --ready]
  restart: unless-stopped
  stop_grace_period: 60s
  ulimits: { nofile: 524288 }
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-settings: &settings
  WARREN_CLUSTER: 0.0.0.0:7001
  WARREN_PEER: a=warren-a:7001,b=warren-b:7001,c=warren-c:7001
  WARREN_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  # guest cannot log in from outside the container.
  WARREN_ADMIN_USER: admin
  WARREN_ADMIN_PASSWORD: ${WARREN_ADMIN_PASSWORD:?set it in .env}
  # For: docker compose --file compose-cluster.yaml exec warren-a warren cluster status
  WARREN_USER: admin
  WARREN_PASSWORD: ${WARREN_ADMIN_PASSWORD:?set it in .env}

services:
  warren-a:
    <<: *node
    environment: { <<: *settings, WARREN_NODE: a }
    volumes: [a:/var/lib/warren]
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:1883:1883
      - 127.0.0.1:61613:61613
      - 127.0.0.1:15672:15672
      - 127.0.0.1:15674:15674

  warren-b:
    <<: *node
    environment: { <<: *settings, WARREN_NODE: b }
    volumes: [b:/var/lib/warren]
    ports:
      - 127.0.0.1:5682:5672
      - 127.0.0.1:1893:1883
      - 127.0.0.1:61623:61613
      - 127.0.0.1:15682:15672
      - 127.0.0.1:15684:15674

  warren-c:
    <<: *node
    environment: { <<: *settings, WARREN_NODE: c }
    volumes: [c:/var/lib/warren]
    ports:
      - 127.0.0.1:5692:5672
      - 127.0.0.1:1903:1883
      - 127.0.0.1:61633:61613
      - 127.0.0.1:15692:15672
      - 127.0.0.1:15694:15674

volumes:
  a:
  b:
  c:

secrets:
  cluster-secret: { environment: WARREN_CLUSTER_SECRET }
