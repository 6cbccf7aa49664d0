name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: Kafka ${{ matrix.kafka }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        kafka: [3.9.1, 4.4.0]
    env:
      DELAY_PLUGIN_TEST_KAFKA: container
      DELAY_PLUGIN_KAFKA_VERSION: ${{ matrix.kafka }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: actions/setup-go@v6
        with:
          go-version-file: examples/go/go.mod
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: 25
      - run: .ci/run

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: docker compose build
      - run: docker compose up --wait --wait-timeout 300 --scale worker=2
      - name: Deliver one record
        shell: bash
        run: |
          kafka() { docker compose exec -T kafka "/opt/kafka/bin/kafka-$1.sh" --bootstrap-server kafka:9094 "${@:2}"; }
          kafka topics --create --topic orders
          printf 'delay-target:orders,delay-for:2s\thello\n' |
            kafka console-producer --topic delay-in --reader-property parse.headers=true
          kafka console-consumer --topic orders --from-beginning --isolation-level read_committed \
            --max-messages 1 --timeout-ms 60000 | grep -x hello
      - if: failure()
        run: docker compose logs
