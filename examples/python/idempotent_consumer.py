"""Apply each delivery to a database once. Usage: python idempotent_consumer.py SERVERS TOPIC DATABASE"""

import sqlite3
import sys

from confluent_kafka import Consumer, Message

from delay_plugin import read_delivery

SCHEMA = """
CREATE TABLE IF NOT EXISTS handled (delivery_id TEXT PRIMARY KEY, at TEXT DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE IF NOT EXISTS late_fees (account BLOB);
"""


def handle(database: sqlite3.Connection, record: Message) -> None:
    delivery = read_delivery(record.headers())
    # A record that was written straight to the topic has no delivery id; its position serves.
    identity = delivery.delivery_id if delivery else f"{record.topic()}:{record.partition()}:{record.offset()}"
    with database:  # One transaction: the id and the effect are stored together or not at all.
        inserted = database.execute("INSERT INTO handled (delivery_id) VALUES (?) ON CONFLICT DO NOTHING", [identity])
        if inserted.rowcount:
            database.execute("INSERT INTO late_fees VALUES (?)", [record.key()])


def main(servers: str, topic: str, path: str) -> None:
    database = sqlite3.connect(path)
    database.executescript(SCHEMA)
    settings = {"group.id": f"{topic}-fees", "auto.offset.reset": "earliest", "enable.auto.offset.store": False}
    with Consumer({"bootstrap.servers": servers, "isolation.level": "read_committed", **settings}) as consumer:
        consumer.subscribe([topic])
        while True:
            record = consumer.poll(1)
            if record is not None and record.error():
                print(record.error().str(), file=sys.stderr)
            elif record is not None:
                handle(database, record)
                consumer.store_offsets(record)  # Only now may the offset be committed.
                print("handled offset", record.offset(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
