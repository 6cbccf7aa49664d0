import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Schedules a record two seconds ahead and prints the first record that arrives. */
void main() throws Exception {
    var servers = System.getenv().getOrDefault("BOOTSTRAP_SERVERS", "127.0.0.1:9092");
    var input = System.getenv().getOrDefault("INPUT_TOPIC", "delay-in");
    var target = System.getenv().getOrDefault("TARGET_TOPIC", "orders");

    Map<String, Object> producing = Map.of("bootstrap.servers", servers);
    try (var producer = new KafkaProducer<>(producing, new StringSerializer(), new StringSerializer())) {
        var record = new ProducerRecord<>(input, "order-42", "payment timed out");
        record.headers().add("delay-target", target.getBytes(UTF_8)).add("delay-for", "2s".getBytes(UTF_8));
        producer.send(record).get();
    }

    Map<String, Object> consuming = Map.of(
            "bootstrap.servers", servers,
            "group.id", target + "-java",
            "auto.offset.reset", "earliest",
            // The default also returns aborted deliveries, which look like duplicates.
            "isolation.level", "read_committed");
    try (var consumer = new KafkaConsumer<>(consuming, new StringDeserializer(), new StringDeserializer())) {
        consumer.subscribe(List.of(target));
        while (true) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                var due = new String(record.headers().lastHeader("delayed-due").value(), UTF_8);
                System.out.printf("%s: %s (due %s)%n", record.key(), record.value(), due);
                return;
            }
        }
    }
}
