# Adds a standby for each master, and three etcd members, to compose.yaml:
#   docker compose -f deploy/compose.yaml -f deploy/compose.failover.yaml up --wait

x-etcd-environment: &etcd-environment
  ETCD_DATA_DIR: /data/etcd
  ETCD_INITIAL_CLUSTER: etcd-1=https://etcd-1:2380,etcd-2=https://etcd-2:2380,etcd-3=https://etcd-3:2380
  ETCD_LISTEN_CLIENT_URLS: https://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: https://0.0.0.0:2380
  ETCD_QUOTA_BACKEND_BYTES: "8589934592"
  ETCD_CLIENT_CERT_AUTH: "true"
  ETCD_TRUSTED_CA_FILE: /etc/howdah/etcd/ca.pem
  ETCD_PEER_CLIENT_CERT_AUTH: "true"
  ETCD_PEER_TRUSTED_CA_FILE: /etc/howdah/etcd/ca.pem
  ETCDCTL_CACERT: /etc/howdah/etcd/ca.pem
  ETCDCTL_CERT: /etc/howdah/etcd/client.pem
  ETCDCTL_KEY: /etc/howdah/etcd/client-key.pem

x-etcd: &etcd
  image: ${HOWDAH_ETCD_IMAGE:-gcr.io/etcd-development/etcd:v3.6.16}
  # Root owns a new volume, as this image has no /data. The group can read the certificates.
  user: "0:1000"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    init: { condition: service_completed_successfully }
  logging:
    driver: local
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 10s
    timeout: 10s
    start_period: 60s

services:
  init:
    command:
      - sh
      - -ec
      - |
        web="-D howdah.web.url=http://127.0.0.1:${HOWDAH_JOBS_PORT:-50030}"
        howdah init /etc/howdah --force $$web \
          --namenode namenode,namenode-2 --jobtracker jobtracker,jobtracker-2 \
          --etcd https://etcd-1:2379,https://etcd-2:2379,https://etcd-3:2379
        howdah init /etc/howdah/host --force --credentials /etc/howdah/credentials.pem $$web \
          --namenode 127.0.0.1:${HOWDAH_NAMENODE_PORT:-8020},127.0.0.1:${HOWDAH_NAMENODE_2_PORT:-8022} \
          --jobtracker 127.0.0.1:${HOWDAH_JOBTRACKER_PORT:-8021},127.0.0.1:${HOWDAH_JOBTRACKER_2_PORT:-8023} \
          -D howdah.datanode.relay=127.0.0.1:${HOWDAH_RELAY_PORT:-9866}
        cd /etc/howdah  # The group is that of etcd and of the client container.
        chmod g+rX *.* etcd etcd/ca.pem etcd/client*.pem etcd/member*.pem

  namenode:
    command: [hdfs, namenode, --dir, /data, --advertise, namenode]

  # Each second master starts after the first, which has the data when failover is turned on.
  namenode-2:
    extends: { file: compose.yaml, service: namenode }
    command: [hdfs, namenode, --dir, /data, --advertise, namenode-2]
    depends_on:
      namenode: { condition: service_healthy }
    volumes: ["namenode-2:/data"]
    ports: !override ["127.0.0.1:${HOWDAH_NAMENODE_2_PORT:-8022}:8020"]

  jobtracker:
    command: [mapred, jobtracker, --dir, /data, --advertise, jobtracker]

  jobtracker-2:
    extends: { file: compose.yaml, service: jobtracker }
    command: [mapred, jobtracker, --dir, /data, --advertise, jobtracker-2]
    depends_on:
      jobtracker: { condition: service_healthy }
    volumes: ["jobtracker-2:/data"]
    ports: !override ["127.0.0.1:${HOWDAH_JOBTRACKER_2_PORT:-8023}:8021"]

  etcd-1:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-1
      ETCD_ADVERTISE_CLIENT_URLS: https://etcd-1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: https://etcd-1:2380
      ETCD_CERT_FILE: /etc/howdah/etcd/member-1.pem
      ETCD_KEY_FILE: /etc/howdah/etcd/member-1-key.pem
      ETCD_PEER_CERT_FILE: /etc/howdah/etcd/member-1.pem
      ETCD_PEER_KEY_FILE: /etc/howdah/etcd/member-1-key.pem
      ETCDCTL_ENDPOINTS: https://etcd-1:2379
    volumes: ["configuration:/etc/howdah:ro", "etcd-1:/data"]

  etcd-2:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-2
      ETCD_ADVERTISE_CLIENT_URLS: https://etcd-2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: https://etcd-2:2380
      ETCD_CERT_FILE: /etc/howdah/etcd/member-2.pem
      ETCD_KEY_FILE: /etc/howdah/etcd/member-2-key.pem
      ETCD_PEER_CERT_FILE: /etc/howdah/etcd/member-2.pem
      ETCD_PEER_KEY_FILE: /etc/howdah/etcd/member-2-key.pem
      ETCDCTL_ENDPOINTS: https://etcd-2:2379
    volumes: ["configuration:/etc/howdah:ro", "etcd-2:/data"]

  etcd-3:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-3
      ETCD_ADVERTISE_CLIENT_URLS: https://etcd-3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: https://etcd-3:2380
      ETCD_CERT_FILE: /etc/howdah/etcd/member-3.pem
      ETCD_KEY_FILE: /etc/howdah/etcd/member-3-key.pem
      ETCD_PEER_CERT_FILE: /etc/howdah/etcd/member-3.pem
      ETCD_PEER_KEY_FILE: /etc/howdah/etcd/member-3-key.pem
      ETCDCTL_ENDPOINTS: https://etcd-3:2379
    volumes: ["configuration:/etc/howdah:ro", "etcd-3:/data"]

volumes:
  namenode-2:
  jobtracker-2:
  etcd-1:
  etcd-2:
  etcd-3:
