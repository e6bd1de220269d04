// franz-go's side of the producer benchmark; see peers/rust/produce_job.rs.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const keySize = 12

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func cpu() int64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	number := func(index int) int { return must(strconv.Atoi(os.Args[index])) }
	corpus, size, single := must(os.ReadFile(os.Args[3])), keySize+number(4), os.Args[9] == "single"
	codecs := map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression()}
	client := must(kgo.NewClient(
		kgo.SeedBrokers(os.Args[1]), kgo.DefaultProduceTopic(os.Args[2]),
		kgo.ProducerBatchCompression(codecs[os.Args[7]]), kgo.ProducerBatchMaxBytes(1_000_000),
		kgo.ProducerLinger(time.Duration(number(8))*time.Millisecond),
		kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(32<<20),
	))

	var confirmed atomic.Int64
	confirm := func(_ *kgo.Record, err error) { confirmed.Add(must(int64(1), err)) }
	send := func(count int) (latencies []int64) {
		for index := range count {
			at := index * size % len(corpus)
			record := &kgo.Record{Key: corpus[at : at+keySize], Value: corpus[at+keySize : at+size]}
			if single {
				start := time.Now()
				confirm(client.ProduceSync(context.Background(), record).First())
				latencies = append(latencies, time.Since(start).Nanoseconds())
			} else {
				client.Produce(context.Background(), record, confirm)
			}
		}
		must(0, client.Flush(context.Background()))
		return latencies
	}

	send(number(5))
	confirmed.Store(0)
	cpuBefore, start := cpu(), time.Now()
	latencies := append(send(number(6)), 0)
	used, wall := cpu()-cpuBefore, time.Since(start).Nanoseconds()
	slices.Sort(latencies)
	fmt.Println(confirmed.Load(), used, wall, latencies[len(latencies)/2])
	time.Sleep(time.Hour)
}
