// Runs franz-go's in-process cluster with 300 records in the topic "orders", prints its address,
// and ends with its standard input.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	cluster, err := kfake.NewCluster(kfake.SeedTopics(3, "orders"))
	check(err)
	defer cluster.Close()
	address := cluster.ListenAddrs()[0]

	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic("orders"))
	check(err)
	var records []*kgo.Record
	for n := range 300 {
		records = append(records, kgo.KeyStringRecord(fmt.Sprint(n), fmt.Sprint(n)))
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
	client.Close()

	fmt.Println(address)
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
