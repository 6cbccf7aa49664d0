# One Kafka broker and a worker, for a developer's machine: docker compose up --wait
name: delay-plugin

services:
  kafka:
    image: apache/kafka:4.4.0
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # Programs on the host connect to 127.0.0.1:9092, and other containers to kafka:9094.
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093,DIRECT://:9094
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092,DIRECT://kafka:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,DIRECT:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: DIRECT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Kafka's defaults need three brokers before groups and transactions work.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes:
      - kafka-data:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9094"]
      interval: 10s
      timeout: 20s
      start_period: 60s
    restart: unless-stopped

  worker:
    build: .
    command: [run]
    depends_on:
      kafka:
        condition: service_healthy
    environment:
      DELAY_PLUGIN_BOOTSTRAP_SERVERS: kafka:9094
      DELAY_PLUGIN_ALLOW_TARGET: ${DELAY_PLUGIN_ALLOW_TARGET:-*}
      DELAY_PLUGIN_HTTP: 0.0.0.0:8080
    # No fixed host port and no volume name, so that each replica of --scale gets its own.
    ports:
      - 127.0.0.1::8080
    volumes:
      - /var/lib/delay-plugin
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz', timeout=4)"]
      interval: 5s
      timeout: 5s
      start_period: 60s
    init: true
    stop_grace_period: 15s
    restart: unless-stopped

volumes:
  kafka-data:
