def place_order(client, order_id):
    client.schedule("orders", "payment timed out", key=order_id, id="timeout", after="30m")


def pay(client, order_id):
    client.cancel("orders", key=order_id, id="timeout")


def test_only_the_unpaid_order_times_out(delay):
    place_order(delay.client, "order-1")
    place_order(delay.client, "order-2")

    delay.advance("29m")
    pay(delay.client, "order-1")
    assert delay.delivered("orders") == []

    delay.advance("1m")
    assert [(r.key, r.value) for r in delay.delivered("orders")] == [(b"order-2", b"payment timed out")]
