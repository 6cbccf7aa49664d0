"""Admin clients in the odd states that an outage can leave them in."""

import threading

from confluent_kafka import KafkaError, KafkaException
from helpers import values, wait_for

from delay_plugin.settings import Settings
from delay_plugin.worker.worker import Worker


def test_a_worker_whose_admin_client_stays_deaf_goes_on_with_new_clients(deployment):
    worker = Worker(Settings(deployment.cluster, ("to-*",), deployment.folder / "state", partitions=2))
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        wait_for("the worker", lambda: worker.ready)
        engine = worker.engine
        deployment.send(b"before", for_="6s")
        deployment.settle()

        def time_out(*_, **__):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

        admin = engine.layouts._admin
        admin.list_topics, admin._unanswered = time_out, True
        wait_for("a new engine", lambda: worker.engine not in (None, engine))

        assert values(deployment.read().take(1, then_s=1)) == [b"before"]
    finally:
        worker.stop()
        thread.join()
