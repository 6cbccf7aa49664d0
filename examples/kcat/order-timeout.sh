#!/bin/sh
# Schedules a record two seconds ahead and prints the first record that arrives.
set -eu
servers=${BOOTSTRAP_SERVERS:-127.0.0.1:9092}
input=${INPUT_TOPIC:-delay-in}
target=${TARGET_TOPIC:-orders}

# The default partitioner puts keys elsewhere than Java does.
echo "payment timed out" | kcat -b "$servers" -P -t "$input" -k order-42 \
    -X partitioner=murmur2_random -H "delay-target=$target" -H delay-for=2s

kcat -b "$servers" -C -t "$target" -q -c 1 -f '%k: %s (%h)\n' -X isolation.level=read_committed
