// franz-go's side of the share group benchmark; see src/bin/bench-share/main.rs.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func cpuTime() int64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	wanted, maxRecords := must(strconv.ParseInt(os.Args[3], 10, 64)), must(strconv.Atoi(os.Args[4]))
	options := []kgo.Opt{
		kgo.SeedBrokers(os.Args[1]), kgo.ConsumeTopics(os.Args[2]), kgo.ShareGroup(os.Args[5]),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) { must(0, results.Error()) }),
	}
	if maxRecords > 0 {
		options = append(options, kgo.ShareMaxRecords(int32(maxRecords)))
	}

	var count, checksum int64
	var first time.Time
	cpu := cpuTime()
	client := must(kgo.NewClient(options...))
	for count < wanted {
		fetches := client.PollFetches(context.Background())
		must(0, fetches.Err())
		if count == 0 {
			first = time.Now()
		}
		// The next poll accepts them.
		fetches.EachRecord(func(record *kgo.Record) {
			checksum += (record.Offset+1)*int64(len(record.Key)+len(record.Value)+int(record.Value[10])) + int64(record.Partition)
			count++
		})
	}
	client.MarkAcks(kgo.AckAccept)
	must(0, client.FlushAcks(context.Background()))
	fmt.Println(count, checksum, cpuTime()-cpu, time.Since(first).Nanoseconds())
	time.Sleep(time.Hour)
}
