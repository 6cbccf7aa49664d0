// A probe for test_other_clients.py: CLIENT default|set SERVERS WRITE_TOPIC READ_TOPIC KEY...
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	set                  = os.Args[2] == "set"
	servers, write, read = os.Args[3], os.Args[4], os.Args[5]
	keys                 = os.Args[6:]
	ctx                  = context.Background()
)

func main() {
	map[string]func(){"franz-go": probeFranz, "kafka-go": probeKafkaGo, "sarama": probeSarama}[os.Args[1]]()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func show(value []byte) {
	fmt.Printf("%s\n", value)
	if string(value) == "end" {
		os.Exit(0)
	}
}

func probeFranz() {
	options := []kgo.Opt{kgo.SeedBrokers(servers), kgo.ConsumeTopics(read)}
	if set {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	client, err := kgo.NewClient(options...)
	check(err)
	for _, key := range keys {
		check(client.ProduceSync(ctx, &kgo.Record{Topic: write, Key: []byte(key)}).FirstErr())
	}
	for {
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) { show(record.Value) })
	}
}

func probeKafkaGo() {
	writer := &kafkago.Writer{
		Addr: kafkago.TCP(servers), Topic: write, RequiredAcks: kafkago.RequireAll, BatchTimeout: time.Millisecond,
	}
	reading := kafkago.ReaderConfig{Brokers: []string{servers}, Topic: read}
	if set {
		writer.Balancer = kafkago.Murmur2Balancer{}
		reading.IsolationLevel = kafkago.ReadCommitted
	}
	for _, key := range keys {
		check(writer.WriteMessages(ctx, kafkago.Message{Key: []byte(key)}))
	}
	reader := kafkago.NewReader(reading)
	for {
		message, err := reader.ReadMessage(ctx)
		check(err)
		show(message.Value)
	}
}

func probeSarama() {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	if set {
		config.Producer.Partitioner = sarama.NewMurmur2Partitioner
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	producer, err := sarama.NewSyncProducer([]string{servers}, config)
	check(err)
	for _, key := range keys {
		_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: write, Key: sarama.StringEncoder(key)})
		check(err)
	}
	consumer, err := sarama.NewConsumer([]string{servers}, config)
	check(err)
	partition, err := consumer.ConsumePartition(read, 0, sarama.OffsetOldest)
	check(err)
	for message := range partition.Messages() {
		show(message.Value)
	}
}
