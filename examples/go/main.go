// Schedules a record two seconds ahead and prints the first record that arrives.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	servers := cmp.Or(os.Getenv("BOOTSTRAP_SERVERS"), "127.0.0.1:9092")
	input := cmp.Or(os.Getenv("INPUT_TOPIC"), "delay-in")
	target := cmp.Or(os.Getenv("TARGET_TOPIC"), "orders")
	ctx := context.Background()

	client, err := kgo.NewClient(
		kgo.SeedBrokers(servers),
		kgo.ConsumeTopics(target),
		// The default also returns aborted deliveries, which look like duplicates.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	err = client.ProduceSync(ctx, &kgo.Record{
		Topic: input,
		Key:   []byte("order-42"),
		Value: []byte("payment timed out"),
		Headers: []kgo.RecordHeader{
			{Key: "delay-target", Value: []byte(target)},
			{Key: "delay-for", Value: []byte("2s")},
		},
	}).FirstErr()
	if err != nil {
		log.Fatal(err)
	}

	for {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		for _, record := range fetches.Records() {
			var due []byte
			for _, header := range record.Headers {
				if header.Key == "delayed-due" {
					due = header.Value
				}
			}
			fmt.Printf("%s: %s (due %s)\n", record.Key, record.Value, due)
			return
		}
	}
}
