"""Close an order that is still unpaid after a while. Usage: python order_timeout.py [SERVERS [NAME]]"""

import sys
import uuid

from confluent_kafka import Consumer

from delay_plugin import DelayClient

TOPIC = "order-timeouts"


def place_order(delay: DelayClient, order_id: str, pay_within: str = "30m") -> None:
    delay.schedule(TOPIC, b"unpaid", key=order_id, id="payment", after=pay_within)


def extend_deadline(delay: DelayClient, order_id: str, pay_within: str) -> None:
    delay.replace(TOPIC, b"unpaid", key=order_id, id="payment", after=pay_within)


def pay(delay: DelayClient, order_id: str) -> None:
    delay.cancel(TOPIC, key=order_id, id="payment")


def main(servers: str = "localhost:9092", name: str = "delay") -> None:
    run = uuid.uuid4().hex[:6]  # An id is remembered for an hour, so each run has its own orders.
    paid, forgotten, extended = (f"{order}-{run}" for order in ("paid", "forgotten", "extended"))
    with DelayClient(servers, name=name) as delay:
        for order_id in (paid, forgotten, extended):
            place_order(delay, order_id, "3s")
        pay(delay, paid)
        extend_deadline(delay, extended, "5s")

    settings = {"group.id": run, "auto.offset.reset": "earliest", "topic.metadata.refresh.interval.ms": 1000}
    with Consumer({"bootstrap.servers": servers, "isolation.level": "read_committed", **settings}) as consumer:
        consumer.subscribe([TOPIC])
        order_id = ""
        while order_id != extended:
            record = consumer.poll(1)
            if record is not None and not record.error() and (order_id := record.key().decode()).endswith(run):
                print("closing", order_id)


if __name__ == "__main__":
    main(*sys.argv[1:])
