// A franz-go member of a share group, with the events of Kafka's VerifiableShareConsumer. It accepts
// every record, and waits for the answer before it polls again.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type object = map[string]any

var (
	address = flag.String("bootstrap-server", "", "")
	topic   = flag.String("topic", "", "")
	group   = flag.String("group-id", "", "")
	_       = flag.String("acknowledgement-mode", "sync", "")
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func emit(name string, event object) {
	event["name"], event["timestamp"] = name, time.Now().UnixMilli()
	must(os.Stdout.Write(append(must(json.Marshal(event)), '\n')))
}

func summary(offsets map[int32][]int64) object {
	count, partitions := 0, []object{}
	for partition, list := range offsets {
		count += len(list)
		partitions = append(partitions, object{"topic": *topic, "partition": partition, "count": len(list), "offsets": list})
	}
	return object{"count": count, "partitions": partitions}
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	// The callback names no offsets, so one failure puts all acks of the last poll in doubt.
	var mutex sync.Mutex
	var failure error
	client := must(kgo.NewClient(
		kgo.SeedBrokers(strings.Split(*address, ",")...),
		kgo.ShareGroup(*group),
		kgo.ConsumeTopics(*topic),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			mutex.Lock()
			defer mutex.Unlock()
			if err := results.Error(); err != nil {
				failure = err
			}
		}),
	))
	emit("startup_complete", object{})
	for ctx.Err() == nil {
		records := client.PollFetches(ctx).Records()
		if len(records) == 0 {
			continue
		}
		offsets := map[int32][]int64{}
		for _, record := range records {
			offsets[record.Partition] = append(offsets[record.Partition], record.Offset)
		}
		emit("records_consumed", summary(offsets))
		client.MarkAcks(kgo.AckAccept, records...)
		err := client.FlushAcks(context.Background())

		mutex.Lock()
		if err == nil {
			err = failure
		}
		failure = nil
		mutex.Unlock()
		event := summary(offsets)
		if event["success"] = err == nil; err != nil {
			event["error"] = err.Error()
		}
		emit("offsets_acknowledged", event)
	}
	emit("shutdown_requested", object{})
	client.Close()
	emit("shutdown_complete", object{})
}
