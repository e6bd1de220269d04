// A franz-go group member with the flags and events of Kafka's VerifiableConsumer.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type object = map[string]any

var (
	address     = flag.String("bootstrap-server", "", "")
	topic       = flag.String("topic", "", "")
	group       = flag.String("group-id", "", "")
	protocol    = flag.String("group-protocol", "classic", "")
	strategy    = flag.String("assignment-strategy", "RangeAssignor", "")
	remote      = flag.String("group-remote-assignor", "uniform", "")
	instance    = flag.String("group-instance-id", "", "")
	session     = flag.Int("session-timeout", 45000, "")
	configFile  = flag.String("command-config", os.DevNull, "")
	autoCommit  = flag.Bool("enable-autocommit", false, "")
	verbose     = flag.Bool("verbose", false, "")
	outputMutex sync.Mutex
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func emit(name string, event object) {
	outputMutex.Lock()
	defer outputMutex.Unlock()
	event["name"], event["timestamp"] = name, time.Now().UnixMilli()
	must(os.Stdout.Write(append(must(json.Marshal(event)), '\n')))
}

func announce(name string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
		// Setting a revoke callback replaces the default one, which commits.
		if *autoCommit && name == "partitions_revoked" {
			if err := client.CommitUncommittedOffsets(ctx); err != nil {
				log.Print(err)
			}
		}
		partitions := []object{}
		for topic, numbers := range topics {
			for _, number := range numbers {
				partitions = append(partitions, object{"topic": topic, "partition": number})
			}
		}
		emit(name, object{"partitions": partitions})
	}
}

func options() []kgo.Opt {
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(*address, ",")...),
		kgo.ConsumerGroup(*group),
		kgo.ConsumeTopics(*topic),
		kgo.SessionTimeout(time.Duration(*session) * time.Millisecond),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(announce("partitions_assigned")),
		kgo.OnPartitionsRevoked(announce("partitions_revoked")),
		kgo.OnPartitionsLost(announce("partitions_revoked")),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
	}
	assignor := (*strategy)[strings.LastIndex(*strategy, ".")+1:]
	if *protocol == "consumer" {
		assignor = *remote
		options = append(options, kgo.ServerSideBalancer())
	}
	balancer, known := map[string]kgo.GroupBalancer{
		"RangeAssignor":             kgo.RangeBalancer(),
		"RoundRobinAssignor":        kgo.RoundRobinBalancer(),
		"CooperativeStickyAssignor": kgo.CooperativeStickyBalancer(),
		"range":                     kgo.RangeBalancer(),
		"uniform":                   kgo.CooperativeStickyBalancer(),
	}[assignor]
	if !known {
		log.Fatalf("unknown assignor %s", assignor)
	}
	options = append(options, kgo.Balancers(balancer))
	if *instance != "" {
		options = append(options, kgo.InstanceID(*instance))
	}
	if !*autoCommit {
		options = append(options, kgo.DisableAutoCommit())
	}
	for line := range strings.Lines(string(must(os.ReadFile(*configFile)))) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		duration := func() time.Duration { return time.Duration(must(strconv.Atoi(value))) * time.Millisecond }
		switch key {
		case "client.id":
			options = append(options, kgo.ClientID(value))
		case "client.rack":
			options = append(options, kgo.Rack(value))
		case "heartbeat.interval.ms":
			options = append(options, kgo.HeartbeatInterval(duration()))
		case "metadata.max.age.ms":
			options = append(options, kgo.MetadataMinAge(duration()), kgo.MetadataMaxAge(duration()))
		default:
			log.Fatalf("unknown setting %s", key)
		}
	}
	return options
}

func text(data []byte) any {
	if data == nil {
		return nil
	}
	return string(data)
}

func handle(client *kgo.Client, fetches kgo.Fetches) {
	var partitions, offsets []object
	var last []*kgo.Record
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) == 0 {
			return
		}
		end := p.Records[len(p.Records)-1]
		last = append(last, end)
		offsets = append(offsets, object{"topic": p.Topic, "partition": p.Partition, "offset": end.Offset + 1})
		partitions = append(partitions, object{
			"topic": p.Topic, "partition": p.Partition, "count": len(p.Records), "minOffset": p.Records[0].Offset, "maxOffset": end.Offset,
		})
	})
	if len(last) == 0 {
		return
	}
	if *verbose {
		fetches.EachRecord(func(r *kgo.Record) {
			emit("record_data", object{"topic": r.Topic, "partition": r.Partition, "offset": r.Offset, "key": text(r.Key), "value": text(r.Value)})
		})
	}
	emit("records_consumed", object{"count": fetches.NumRecords(), "partitions": partitions})
	if !*autoCommit {
		event := object{"offsets": offsets, "success": true}
		if err := client.CommitRecords(context.Background(), last...); err != nil {
			event["success"], event["error"] = false, err.Error()
		}
		emit("offsets_committed", event)
	}
}

func main() {
	flag.Parse()
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client := must(kgo.NewClient(options()...))
	emit("startup_complete", object{})
	for running.Err() == nil {
		fetches := client.PollRecords(running, 500)
		fetches.EachError(func(_ string, _ int32, err error) {
			if running.Err() == nil {
				log.Print(err)
			}
		})
		handle(client, fetches)
		client.AllowRebalance()
	}
	emit("shutdown_requested", object{})
	client.CloseAllowingRebalance()
	emit("shutdown_complete", object{})
}
