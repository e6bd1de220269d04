// franz-go's side of the benchmark; see job.rs.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const slowRate = 700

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

func options(topic string, settings []string) []kgo.Opt {
	options := []kgo.Opt{kgo.ConsumeTopics(topic), kgo.WithPools(new(pools))}
	for _, setting := range settings {
		switch key, value, _ := strings.Cut(setting, "="); {
		case key == "bootstrap.servers":
			options = append(options, kgo.SeedBrokers(value))
		case key == "group.id":
			options = append(options, kgo.ConsumerGroup(value))
		case key == "fetch.max.bytes":
			options = append(options, kgo.FetchMaxBytes(int32(must(strconv.Atoi(value)))))
		case key == "ssl.ca.location":
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(must(os.ReadFile(value)))
			options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
		case setting == "auto.offset.reset=latest":
			options = append(options, kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
		case setting == "auto.offset.reset=earliest", setting == "partition.assignment.strategy=cooperative-sticky":
			// Its defaults.
		case setting == "security.protocol=SSL":
			// Follows from ssl.ca.location.
		default:
			log.Fatalf("unknown setting %s", setting)
		}
	}
	return options
}

func main() {
	mode, topic, wanted := os.Args[1], os.Args[3], must(strconv.ParseInt(os.Args[4], 10, 64))
	pollSize := 0 // All that is buffered.
	switch mode {
	case "slow":
		pollSize = 500
	case "stall":
		wanted = 1
	case "tail":
		wanted = math.MaxInt64
	}
	var count, checksum int64
	var first time.Duration
	handle := func(record *kgo.Record) {
		checksum += (record.Offset+1)*int64(len(record.Key)+len(record.Value)+int(record.Value[10])) + int64(record.Partition)
		count++
		record.Recycle()
	}
	if mode == "tail" {
		handle = func(record *kgo.Record) {
			fmt.Println(record.Partition, record.Offset, time.Now().UnixMicro()-must(strconv.ParseInt(string(record.Value), 10, 64)))
		}
	}

	cpu, started := cpuTime(), time.Now()
	client := must(kgo.NewClient(options(topic, os.Args[5:])...))
	for count < wanted {
		fetches := client.PollRecords(context.Background(), pollSize)
		must(0, fetches.Err())
		if count == 0 {
			first = time.Since(started)
		}
		fetches.EachRecord(handle)
		if mode == "slow" {
			time.Sleep(first + time.Duration(count)*time.Second/slowRate - time.Since(started))
		}
	}
	if mode == "stall" {
		time.Sleep(2 * time.Second)
	}
	fmt.Println(count, checksum, cpuTime()-cpu, time.Since(started).Nanoseconds(), first.Nanoseconds())
	time.Sleep(time.Hour)
}
