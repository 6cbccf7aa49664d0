import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** A probe for test_other_clients.py: default|set SERVERS WRITE_TOPIC READ_TOPIC KEY... */
void main(String[] args) {
    var config = new HashMap<String, Object>(Map.of("bootstrap.servers", args[1], "auto.offset.reset", "earliest"));
    if (args[0].equals("set")) config.put("isolation.level", "read_committed");
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
        for (var key : List.of(args).subList(4, args.length)) producer.send(new ProducerRecord<>(args[2], key, ""));
    }
    var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    consumer.assign(List.of(new TopicPartition(args[3], 0)));
    while (true) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
            IO.println(record.value());
            if (record.value().equals("end")) System.exit(0);
        }
    }
}
