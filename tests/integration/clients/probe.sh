# A probe for test_other_clients.py: default|set SERVERS WRITE_TOPIC READ_TOPIC KEY...
set -eu
mode=$1 servers=$2 write=$3 read=$4
shift 4
printf '%s:x\n' "$@" | kcat -b "$servers" -P -t "$write" -K: $([ "$mode" = default ] || echo -X partitioner=murmur2_random)
kcat -b "$servers" -C -t "$read" -q -e
