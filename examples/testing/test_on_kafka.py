def test_a_reminder_arrives(delay_kafka):
    delay_kafka.client.schedule("reminders", "water the plants", key="user-7", after="1s")

    (record,) = delay_kafka.delivered("reminders")
    assert (record.key, record.value) == (b"user-7", b"water the plants")
    assert record.timestamp_ms >= int(record.header("delayed-due"))
