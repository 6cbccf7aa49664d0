"""A probe for test_other_clients.py: CLIENT default|set SERVERS WRITE_TOPIC READ_TOPIC KEY..."""

import asyncio
import sys

client, mode, servers, write, read, *keys = sys.argv[1:]


def probe_confluent_kafka():
    from confluent_kafka import Consumer, Producer, TopicPartition

    producer = Producer({"bootstrap.servers": servers} | ({"partitioner": "murmur2_random"} if mode == "set" else {}))
    for key in keys:
        producer.produce(write, b"", key)
    producer.flush()
    consumer = Consumer({"bootstrap.servers": servers, "group.id": write, "enable.auto.commit": False})
    consumer.assign([TopicPartition(read, 0, 0)])
    print(*iter(lambda: consumer.poll().value().decode(), "end"), "end", sep="\n")


async def probe_aiokafka():
    from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

    async with AIOKafkaProducer(bootstrap_servers=servers) as producer:
        for key in keys:
            await producer.send_and_wait(write, b"", key.encode())
    options = {"isolation_level": "read_committed"} if mode == "set" else {}
    async with AIOKafkaConsumer(read, bootstrap_servers=servers, auto_offset_reset="earliest", **options) as consumer:
        async for record in consumer:
            print(record.value.decode())
            if record.value == b"end":
                return


if client == "aiokafka":
    asyncio.run(probe_aiokafka())
else:
    probe_confluent_kafka()
