// Schedules a record two seconds ahead and prints the first record that arrives.
import kafkajs from "kafkajs";

const { BOOTSTRAP_SERVERS = "127.0.0.1:9092", INPUT_TOPIC = "delay-in", TARGET_TOPIC = "orders" } = process.env;
const kafka = new kafkajs.Kafka({ brokers: BOOTSTRAP_SERVERS.split(","), logLevel: kafkajs.logLevel.NOTHING });

// LegacyPartitioner, the default before KafkaJS 2, puts keys elsewhere than Java does.
const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
await producer.connect();
await producer.send({
  topic: INPUT_TOPIC,
  messages: [
    { key: "order-42", value: "payment timed out", headers: { "delay-target": TARGET_TOPIC, "delay-for": "2s" } },
  ],
});
await producer.disconnect();

const consumer = kafka.consumer({ groupId: `${TARGET_TOPIC}-node`, readUncommitted: false, maxWaitTimeInMs: 500 });
await consumer.connect();
await consumer.subscribe({ topic: TARGET_TOPIC, fromBeginning: true });
const { key, value, headers } = await new Promise((resolve, reject) => {
  consumer.run({ eachMessage: async ({ message }) => resolve(message) }).catch(reject);
});
console.log(`${key}: ${value} (due ${headers["delayed-due"]})`);
await consumer.disconnect();
