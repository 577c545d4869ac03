# A cluster in containers: docker compose -f deploy/compose.yaml up --wait
# docs/cluster.md shows how to use it, from the host and from the client container.
name: howdah

x-container: &container
  image: ${HOWDAH_IMAGE:-howdah}
  pull_policy: never
  environment:
    HADOOP_CONF_DIR: /etc/howdah
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  <<: *container
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    init: { condition: service_completed_successfully }
  logging:
    driver: local

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 60s

services:
  # Generates the credentials once, and two configurations: for the containers and for the host.
  init:
    <<: *container
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [BASE]
    volumes: ["configuration:/etc/howdah"]
    command:
      - sh
      - -ec
      - |
        # Alone, a former standby would serve a namespace that lacks the latest writes.
        if grep -qs howdah.etcd.endpoints /etc/howdah/core-site.xml &&
          [ "${HOWDAH_FAILOVER:-}" != off ]; then
          echo "This cluster has failover. Add compose.failover.yaml to COMPOSE_FILE," \
            "or see docs/cluster.md to turn failover off." >&2
          exit 1
        fi
        web="-D howdah.web.url=http://127.0.0.1:${HOWDAH_JOBS_PORT:-50030}"
        howdah init /etc/howdah --force --namenode namenode --jobtracker jobtracker $$web
        howdah init /etc/howdah/host --force --credentials /etc/howdah/credentials.pem $$web \
          --namenode 127.0.0.1:${HOWDAH_NAMENODE_PORT:-8020} \
          --jobtracker 127.0.0.1:${HOWDAH_JOBTRACKER_PORT:-8021} \
          -D howdah.datanode.relay=127.0.0.1:${HOWDAH_RELAY_PORT:-9866}
        chmod g+r /etc/howdah/*.*  # For a client that runs under the host user's id.

  namenode:
    <<: *daemon
    command: [hdfs, namenode, --dir, /data]
    volumes: ["configuration:/etc/howdah:ro", "namenode:/data"]
    ports: ["127.0.0.1:${HOWDAH_NAMENODE_PORT:-8020}:8020"]
    healthcheck: { <<: *health, test: [CMD, howdah, health, "127.0.0.1:8020"] }

  jobtracker:
    <<: *daemon
    command: [mapred, jobtracker, --dir, /data]
    volumes: ["configuration:/etc/howdah:ro", "jobtracker:/data"]
    ports: ["127.0.0.1:${HOWDAH_JOBTRACKER_PORT:-8021}:8021"]
    healthcheck: { <<: *health, test: [CMD, howdah, health, "127.0.0.1:8021"] }

  # Replicas share a volume, in which each locks its own directories, and so finds its data
  # again after `down`, whatever the number of replicas.
  worker:
    <<: *daemon
    command: [howdah, worker, --pool, /data]
    volumes: ["configuration:/etc/howdah:ro", "workers:/data"]
    deploy: { replicas: 3 }
    healthcheck: { <<: *health, test: [CMD, howdah, health, "127.0.0.1:9866", "127.0.0.1:13562"] }

  # The host may have no route to the workers, so its reads and writes pass through here.
  relay:
    <<: *daemon
    command: [hdfs, datanode, -Dhowdah.datanode.relay.only=true]
    volumes: ["configuration:/etc/howdah:ro"]
    ports: ["127.0.0.1:${HOWDAH_RELAY_PORT:-9866}:9866"]
    healthcheck: { <<: *health, test: [CMD, howdah, health, "127.0.0.1:9866"] }

  web:
    <<: *daemon
    command: [howdah, web, -Dhowdah.web.listen=0.0.0.0, -Dhowdah.web.hosts=web]
    volumes: ["configuration:/etc/howdah:ro"]
    ports:
      - 127.0.0.1:${HOWDAH_JOBS_PORT:-50030}:50030
      - 127.0.0.1:${HOWDAH_STORAGE_PORT:-50070}:50070
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:50030/healthz')"]

  # docker compose -f deploy/compose.yaml run --rm --user "$(id -u)" client hdfs dfs -ls /
  client:
    <<: *container
    profiles: [client]
    command: [bash]
    group_add: ["1000"]
    environment:
      HADOOP_CONF_DIR: /etc/howdah
      HADOOP_USER_NAME: ${USER:-howdah}
    volumes: ["configuration:/etc/howdah:ro", "${PWD}:/work"]

volumes:
  configuration:
  namenode:
  jobtracker:
  workers:
