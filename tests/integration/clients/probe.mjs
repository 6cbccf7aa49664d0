// A probe for test_other_clients.py: default|set|legacy SERVERS WRITE_TOPIC READ_TOPIC KEY...
import kafkajs from "kafkajs";

const [mode, servers, write, read, ...keys] = process.argv.slice(2);
const kafka = new kafkajs.Kafka({ brokers: [servers], logLevel: kafkajs.logLevel.NOTHING });

const { DefaultPartitioner, LegacyPartitioner } = kafkajs.Partitioners;
const producer = kafka.producer({ createPartitioner: { set: DefaultPartitioner, legacy: LegacyPartitioner }[mode] });
await producer.connect();
await producer.send({ topic: write, messages: keys.map((key) => ({ key, value: "" })) });

const consumer = kafka.consumer({ groupId: write });
consumer.on(consumer.events.CRASH, ({ payload }) => {
  console.log(payload.error.message);
  process.exit(0);
});
await consumer.connect();
await consumer.subscribe({ topic: read, fromBeginning: true });
await consumer.run({
  eachMessage: async ({ message }) => {
    console.log(`${message.value}`);
    if (`${message.value}` === "end") process.exit(0);
  },
});
