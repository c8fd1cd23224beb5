# Three nodes on one machine. From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t roundel .
#   docker compose -f deploy/compose.yaml up -d
#
# Clients use 127.0.0.1:11211, 11212 and 11213, and the dashboard is at http://127.0.0.1:7211.

x-confined: &confined
  image: ${IMAGE:-roundel}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *confined
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    secret:
      condition: service_completed_successfully
  environment:
    ROUNDEL_JOIN: roundel-1,roundel-2,roundel-3
    ROUNDEL_BOOTSTRAP_EXPECT: "3"
    ROUNDEL_SECRET_FILE: /etc/roundel/secret
    ROUNDEL_MEMORY: ${NODE_MEMORY:-1GiB}
    # Any container on this network, and any program on this machine, may read and write every key.
    ROUNDEL_ALLOW_ANONYMOUS: "true"

services:
  # Makes the cluster secret the first time, and then exits.
  secret:
    <<: *confined
    command: secret /etc/roundel/secret
    network_mode: none
    healthcheck:
      disable: true
    volumes: ["secret:/etc/roundel"]

  roundel-1:
    <<: *node
    command: serve --name roundel-1 --advertise roundel-1
    ports: ["127.0.0.1:${CLIENT_PORT_1:-11211}:11211", "127.0.0.1:${ADMIN_PORT_1:-7211}:7211"]
    volumes: ["data-1:/var/lib/roundel", "secret:/etc/roundel:ro"]

  roundel-2:
    <<: *node
    command: serve --name roundel-2 --advertise roundel-2
    ports: ["127.0.0.1:${CLIENT_PORT_2:-11212}:11211", "127.0.0.1:${ADMIN_PORT_2:-7212}:7211"]
    volumes: ["data-2:/var/lib/roundel", "secret:/etc/roundel:ro"]

  roundel-3:
    <<: *node
    command: serve --name roundel-3 --advertise roundel-3
    ports: ["127.0.0.1:${CLIENT_PORT_3:-11213}:11211", "127.0.0.1:${ADMIN_PORT_3:-7213}:7211"]
    volumes: ["data-3:/var/lib/roundel", "secret:/etc/roundel:ro"]

volumes:
  secret:
  data-1:
  data-2:
  data-3:
